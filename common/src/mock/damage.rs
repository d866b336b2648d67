//! Seeded damage to sound input, which gets further into a decoder than noise does.

use fastrand::Rng;
use serde_json::{Value, json};

/// Makes the same damage for the same seed.
pub struct Damage(Rng);

impl Damage {
    /// Damage from `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    /// `sound` with up to three bytes replaced, and sometimes cut short.
    pub fn bytes(&mut self, sound: &[u8]) -> Vec<u8> {
        let mut bytes = sound.to_vec();
        if bytes.is_empty() {
            return bytes;
        }
        for _ in 0..self.0.usize(..4) {
            let replacements = [self.0.u8(..), self.0.u8(..24), 0xff];
            bytes[self.0.usize(..sound.len())] = replacements[self.0.usize(..3)];
        }
        if self.0.u8(..10) == 0 {
            bytes.truncate(self.0.usize(..sound.len()));
        }
        bytes
    }

    /// `sound` with one to three parts changed. Most keep their type, so that the document still parses.
    pub fn json(&mut self, sound: &Value) -> Value {
        let mut document = sound.clone();
        for _ in 0..self.0.usize(1..4) {
            let mut place = self.0.usize(..count(&document));
            if let Some(part) = nth(&mut document, &mut place) {
                self.change(part);
            }
        }
        document
    }

    /// `sound` with a word lost, repeated, moved or replaced by a piece of SQL's punctuation.
    pub fn words(&mut self, sound: &str) -> String {
        let mut words: Vec<_> = sound.split(' ').collect();
        let (one, other) = (self.0.usize(..words.len()), self.0.usize(..words.len()));
        match self.0.u8(..4) {
            0 => drop(words.remove(one)),
            1 => words.insert(one, words[other]),
            2 => words.swap(one, other),
            _ => words[one] = self.pick(&["", "(", ")", ",", ";", "'", "`", "\\", "/*!", "*/", "--", "\n", "é", "-1"]),
        }
        words.join(" ")
    }

    fn change(&mut self, part: &mut Value) {
        match part {
            _ if self.0.u8(..10) == 0 => *part = self.pick(&[json!(null), json!([]), json!({}), json!("?"), json!(1)]),
            Value::Null => *part = json!({}),
            Value::Bool(truth) => *truth = !*truth,
            Value::Number(_) => {
                let (small, byte) = (self.0.i64(-1..16), self.0.i64(0..256));
                let extreme = self.pick(&[0, i64::MIN, i64::MAX, u32::MAX.into()]);
                *part = self.pick(&[small, byte, extreme]).into();
            }
            Value::String(text) => *text = self.words(text),
            Value::Array(items) if !items.is_empty() => {
                let at = self.0.usize(..items.len());
                if self.0.bool() { items.push(items[at].clone()) } else { drop(items.remove(at)) }
            }
            Value::Array(items) => items.push(json!({})),
            Value::Object(fields) => {
                let lost = self.0.choice(fields.keys()).cloned().unwrap_or_default();
                fields.remove(&lost);
            }
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }
}

/// The value and all that is nested in it.
fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(fields) => fields.values().map(count).sum(),
        _ => 0,
    }
}

fn nth<'a>(value: &'a mut Value, place: &mut usize) -> Option<&'a mut Value> {
    let Some(rest) = place.checked_sub(1) else { return Some(value) };
    *place = rest;
    match value {
        Value::Array(items) => items.iter_mut().find_map(|item| nth(item, place)),
        Value::Object(fields) => fields.values_mut().find_map(|field| nth(field, place)),
        _ => None,
    }
}
