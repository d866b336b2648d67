//! Medians over runs, and results as text.

use std::fmt::Write;

use serde_json::{Map, Value, json};

/// The runs of one thing, each an object of numbers.
pub(super) struct Series {
    label: String,
    runs: Vec<Value>,
}

impl Series {
    pub(super) fn new(label: impl Into<String>) -> Self {
        Self { label: label.into(), runs: Vec::new() }
    }

    pub(super) fn push(&mut self, run: Value) {
        let fields = run.as_object().into_iter().flatten().map(|(name, value)| format!(" {name}={}", rounded(value)));
        eprintln!("  {}:{}", self.label, String::from_iter(fields));
        self.runs.push(run);
    }

    /// The median of each field, and all runs under `runs`.
    pub(super) fn summary(self) -> Value {
        let fields = self.runs.first().and_then(Value::as_object).into_iter().flat_map(Map::keys);
        let median = |field| quantile(self.runs.iter().map(|run| number(&run[field])), 0.5);
        let mut summary: Value = fields.map(|field| (field.clone(), json!(median(field)))).collect();
        summary["runs"] = self.runs.into();
        summary
    }
}

/// A figure that is missing is NaN, which spreads to all that is derived from it and is printed as null.
pub(super) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// One field of two summaries, divided.
pub(super) fn ratio(above: &Value, below: &Value, field: &str) -> f64 {
    number(&above[field]) / number(&below[field])
}

pub(super) fn rates(rows: u64, seconds: f64, cpu_seconds: f64) -> Value {
    json!({
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "rows_per_second": rows as f64 / seconds,
        "rows_per_cpu_second": rows as f64 / cpu_seconds,
    })
}

/// The highest of `figures`, if none is missing.
pub(super) fn highest(figures: impl IntoIterator<Item = f64>) -> f64 {
    quantile(figures, 1.0)
}

/// Interpolates between the two nearest.
pub(super) fn quantile(samples: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut samples = Vec::from_iter(samples);
    if samples.is_empty() || !samples.iter().all(|sample| sample.is_finite()) {
        return f64::NAN;
    }
    samples.sort_by(f64::total_cmp);
    let rank = share * (samples.len() - 1) as f64;
    let [below, above] = [rank.floor(), rank.ceil()].map(|rank| samples[rank as usize]);
    below + (above - below) * rank.fract()
}

/// One line for each figure but those of single runs, with the headline figures first.
pub(super) fn table(path: &str, result: &Value) -> String {
    let fields = result.as_object().into_iter().flatten().filter(|(name, _)| *name != "runs");
    let (groups, figures): (Vec<_>, Vec<_>) = fields.partition(|(_, value)| value.is_object());
    let mut text = String::new();
    for (name, value) in figures {
        let _ = writeln!(text, "{:<64} {:>12}", format!("{path}.{name}"), rounded(value));
    }
    text.extend(groups.into_iter().map(|(name, group)| table(&format!("{path}.{name}"), group)));
    text
}

pub(super) fn rounded(value: &Value) -> String {
    match value.as_f64() {
        Some(number) if number.abs() >= 100.0 || number.fract() == 0.0 => format!("{number:.0}"),
        Some(number) => format!("{number:.3}"),
        None => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_has_the_median_of_each_field() {
        let mut series = Series::new("test");
        [(9, 1), (1, 2), (4, 30)].into_iter().for_each(|(a, b)| series.push(json!({"a": a, "b": b})));
        let summary = series.summary();
        assert_eq!((number(&summary["a"]), number(&summary["b"]), &summary["runs"][2]["b"]), (4.0, 2.0, &json!(30)));
        assert_eq!(quantile([4.0, 1.0], 0.5), 2.5);
    }

    #[test]
    fn missing_figure_is_not_passed_over() {
        assert_eq!(json!(highest([1.0, 2.0])), 2.0);
        assert!(json!(highest([1.0, ratio(&json!({"a": 1}), &Value::Null, "a")])).is_null());
    }
}
