//! Kafka Connect's schemas, and their forms in JSON and in Avro.

use rustc_hash::FxHashSet;
use serde_json::{Value as Json, json};

use super::text::{self, Object, array};
use crate::codec::avro::{binary, sanitize_name};

pub(super) const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// The members of a schema's JSON, in order. TiCDC has several orders, and the bytes of a key decide what Kafka's
/// compaction takes for the same row.
pub(super) type Order = &'static str;
const USUAL: Order = "tidb_type type optional name version parameters field default fields";

#[derive(Clone, Debug, Default)]
pub(super) struct Schema {
    pub(super) kind: &'static str,
    pub(super) optional: bool,
    pub(super) name: Option<String>,
    pub(super) version: Option<i64>,
    pub(super) parameters: Vec<(&'static str, String)>,
    /// Its name in the struct that holds it.
    pub(super) field: Option<String>,
    /// As JSON.
    pub(super) default: Option<Vec<u8>>,
    pub(super) tidb_type: Option<String>,
    /// The fields of a struct, or the one schema of an array's items.
    pub(super) parts: Vec<Schema>,
    order: Order,
}

impl Schema {
    pub(super) fn new(kind: &'static str) -> Self {
        Self { kind, order: USUAL, ..Self::default() }
    }

    /// A field such as `ts_ms int64`, or `gtid string?` if it is optional.
    pub(super) fn declared(declaration: &'static str) -> Self {
        let (field, kind) = declaration.split_once(' ').unwrap_or_default();
        Self { optional: kind.ends_with('?'), ..Self::new(kind.trim_end_matches('?')) }.field(field)
    }

    pub(super) fn structure(name: impl Into<String>, fields: impl IntoIterator<Item = Self>) -> Self {
        Self { name: Some(name.into()), parts: fields.into_iter().collect(), ..Self::new("struct") }
    }

    pub(super) fn array(items: Self) -> Self {
        Self { parts: vec![items], ..Self::new("array") }
    }

    /// A logical type, in its first version.
    pub(super) fn logical(kind: &'static str, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::new(kind) }.versioned()
    }

    pub(super) fn versioned(self) -> Self {
        Self { version: Some(1), ..self }
    }

    pub(super) fn unversioned(self) -> Self {
        Self { version: None, ..self }
    }

    pub(super) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(super) fn field(self, name: &str) -> Self {
        Self { field: Some(name.to_owned()), ..self }
    }

    pub(super) fn parameter(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    pub(super) fn ordered(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// As `JsonConverter` reads it.
    pub(super) fn to_json(&self) -> Vec<u8> {
        let quoted = |name: &Option<String>| name.as_deref().map(text::json);
        let value = |member| match member {
            "type" => Some(text::json(self.kind)),
            "optional" => Some(text::json(self.optional)),
            "name" => quoted(&self.name),
            "field" => quoted(&self.field),
            "tidb_type" => quoted(&self.tidb_type),
            "version" => self.version.map(text::json),
            "default" => self.default.clone(),
            "parameters" if !self.parameters.is_empty() => {
                Some(self.parameters.iter().fold(Object::new(), |all, (name, value)| all.with(name, &**value)).end())
            }
            "fields" if self.kind == "struct" => Some(array(self.parts.iter().map(Self::to_json))),
            "items" if self.kind == "array" => self.parts.first().map(Self::to_json),
            _ => None,
        };
        let members = self.order.split(' ').filter_map(|member| Some((member, value(member)?)));
        members.fold(Object::new(), |object, (member, value)| object.raw(member, &value)).end()
    }

    /// As Avro, in which an optional field is a union with null first, and has no other default.
    pub(super) fn to_avro(&self) -> Json {
        self.avro_type(&mut FxHashSet::default())
    }

    fn avro_type<'a>(&'a self, defined: &mut FxHashSet<&'a str>) -> Json {
        let name = self.name.as_deref().unwrap_or_default();
        let mut avro = match self.kind {
            "struct" if !defined.insert(name) => return name.into(),
            "struct" => {
                let (namespace, name) = name.rsplit_once('.').unwrap_or(("", name));
                let fields: Vec<_> = self.parts.iter().map(|field| field.avro_field(defined)).collect();
                json!({ "type": "record", "name": name, "namespace": namespace, "fields": fields })
            }
            "array" => json!({ "type": "array", "items": self.parts.first().map(|items| items.avro_type(defined)) }),
            "int16" => json!({ "type": "int", "connect.type": "int16" }),
            "int32" => json!({ "type": "int" }),
            "int64" => json!({ "type": "long" }),
            same => json!({ "type": same }),
        };
        if self.name.is_none() {
            return if matches!(self.kind, "array" | "int16") { avro } else { avro["type"].take() };
        }
        avro["connect.name"] = name.into();
        if let Some(version) = self.version {
            avro["connect.version"] = version.into();
        }
        for (parameter, value) in &self.parameters {
            avro["connect.parameters"][parameter] = value.as_str().into();
            if name == DECIMAL {
                avro["logicalType"] = "decimal".into();
                avro[parameter] = value.parse::<u32>().ok().into();
            }
        }
        avro
    }

    fn avro_field<'a>(&'a self, defined: &mut FxHashSet<&'a str>) -> Json {
        let name = self.field.as_deref().unwrap_or_default();
        let mut field = json!({ "name": sanitize_name(name), "connect.field": name, "type": self.avro_type(defined) });
        if let Some(tidb_type) = &self.tidb_type {
            field["tidb_type"] = tidb_type.as_str().into();
        }
        if self.optional {
            field["type"] = json!(["null", field["type"].take()]);
            field["default"] = Json::Null;
        }
        field
    }

    /// Appends in Avro the payload of a DDL or a watermark, which has only text, integers and booleans.
    pub(super) fn write_avro(&self, payload: &Json, out: &mut Vec<u8>) {
        if self.optional {
            binary::long(out, (!payload.is_null()).into());
        }
        match payload {
            Json::Null => {}
            Json::Bool(value) => binary::boolean(out, *value),
            Json::Number(number) => binary::long(out, number.as_i64().unwrap_or(i64::MAX)),
            Json::String(text) => binary::bytes(out, text.as_bytes()),
            Json::Object(_) => {
                for field in &self.parts {
                    field.write_avro(&payload[field.field.as_deref().unwrap_or_default()], out);
                }
            }
            Json::Array(items) => {
                if let Some(schema) = self.parts.first().filter(|_| !items.is_empty()) {
                    binary::count(out, items.len());
                    items.iter().for_each(|item| schema.write_avro(item, out));
                }
                binary::count(out, 0);
            }
        }
    }
}
