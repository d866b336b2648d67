//! Holds our `.proto` files to a table of upstream's fields.
//!
//! A row of the table is: package, container, member, number, type, label. We may leave members out, but each one
//! that we declare has to be a row.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};

use crate::report::Report;

/// What follows the package and the container in a row: member, number, type and label.
type Member = [String; 4];

/// A message, an enum or a service, such as `message Event.Row`, and what we declare in it.
struct Container {
    name: String,
    members: Vec<Member>,
}

pub(super) fn check(table: &str, report: &mut Report) -> Result<()> {
    let upstream: BTreeSet<_> = table.lines().map(columns).collect();
    for file in FileDescriptorSet::decode(tiderace_tikv::unstable::proto::FILE_DESCRIPTOR_SET)?.file {
        for container in containers(&file) {
            let outcome = compare(file.package(), &container, &upstream);
            report.record(format_args!("proto {} {}", file.package(), container.name), outcome);
        }
    }
    Ok(())
}

/// Leaves out a note such as `deprecated`, which follows the label after a comma.
fn columns(row: &str) -> Vec<&str> {
    let mut columns: Vec<_> = row.split('\t').collect();
    if let Some(label) = columns.last_mut() {
        *label = label.split_once(',').map_or(*label, |(label, _)| label);
    }
    columns
}

fn compare(package: &str, container: &Container, upstream: &BTreeSet<Vec<&str>>) -> Result<()> {
    let rows = upstream.iter().filter_map(|row| row.strip_prefix(&[package, &container.name]));
    // A message that the table only names as a field's type can be declared, as long as it stays empty.
    let full_name = format!("{package}.{}", container.name.trim_start_matches("message "));
    let is_named = upstream.iter().any(|row| row.get(4) == Some(&&*full_name));
    ensure!(is_named || rows.clone().next().is_some(), "upstream has no such thing");
    for member in &container.members {
        let theirs = rows.clone().find(|row| row.first() == Some(&&*member[0]));
        ensure!(theirs.is_some_and(|row| row == member), "we declare {member:?}, upstream {theirs:?}");
    }
    Ok(())
}

fn containers(file: &FileDescriptorProto) -> Vec<Container> {
    let mut found = Vec::new();
    add_types("", &file.message_type, &file.enum_type, &mut found);
    for service in &file.service {
        let members = service.method.iter().map(|method| {
            let kind = match (method.client_streaming(), method.server_streaming()) {
                (false, false) => "unary",
                (true, false) => "client-stream",
                (false, true) => "server-stream",
                (true, true) => "bidi-stream",
            };
            let types = [method.input_type(), method.output_type()];
            let types = types.map(|name| name.trim_start_matches('.')).join(" -> ");
            let label = format!("{kind} /{}.{}/{}", file.package(), service.name(), method.name());
            [method.name().into(), "-".into(), types, label]
        });
        found.push(Container { name: format!("service {}", service.name()), members: members.collect() });
    }
    found
}

fn add_types(outer: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto], found: &mut Vec<Container>) {
    for enumeration in enums {
        let members = enumeration
            .value
            .iter()
            .map(|value| [value.name().into(), value.number().to_string(), "enum value".into(), "-".into()]);
        let name = format!("enum {outer}{}", enumeration.name());
        found.push(Container { name, members: members.collect() });
    }
    for message in messages.iter().filter(|message| !is_map_entry(message)) {
        let path = format!("{outer}{}", message.name());
        let members = message.field.iter().map(|field| member(message, field)).collect();
        found.push(Container { name: format!("message {path}"), members });
        add_types(&format!("{path}."), &message.nested_type, &message.enum_type, found);
    }
}

fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| options.map_entry())
}

fn type_name(field: &FieldDescriptorProto) -> String {
    match field.type_name().strip_prefix('.') {
        Some(name) => name.into(),
        None => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    }
}

fn member(message: &DescriptorProto, field: &FieldDescriptorProto) -> Member {
    let mut entries = message.nested_type.iter().filter(|nested| is_map_entry(nested));
    let entry = entries.find(|entry| field.type_name().ends_with(&format!(".{}", entry.name())));
    let oneof = field.oneof_index.and_then(|index| message.oneof_decl.get(index as usize));
    let (kind, label) = match (entry, oneof) {
        (Some(entry), _) => {
            let types: Vec<_> = entry.field.iter().map(type_name).collect();
            (format!("map<{}>", types.join(",")), "map".into())
        }
        (None, Some(oneof)) => (type_name(field), format!("oneof {}", oneof.name())),
        (None, None) if field.label() == Label::Repeated => (type_name(field), "repeated".into()),
        (None, None) => (type_name(field), "singular".into()),
    };
    [field.name().into(), field.number().to_string(), kind, label]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn field_has_to_match_in_every_column() {
        let row = columns("metapb\tmessage Peer\tid\t1\tuint64\tsingular,deprecated");
        let members = vec![["id", "1", "uint64", "singular"].map(String::from)];
        let peer = Container { name: "message Peer".into(), members };
        compare("metapb", &peer, &BTreeSet::from([row.clone()])).unwrap();
        for column in 0..row.len() {
            let mut changed = row.clone();
            changed[column] = "other";
            assert!(compare("metapb", &peer, &BTreeSet::from([changed])).is_err(), "{column}");
        }
    }
}
