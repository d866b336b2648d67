//! Column types as SQL spells them.

use tiderace_common::schema::{Column, ColumnType};

use super::CanalOptions;

/// The name with its attributes, and for `content-compatible` with its arguments.
pub(super) fn type_name(column: &Column, options: CanalOptions) -> String {
    let (name, full) = (options.latin1.type_name(column), options.content_compatible);
    let arguments = arguments(column);
    let unsigned = column.is_unsigned() && !matches!(name, "bit" | "year");
    let zerofill = column.flags() & Column::ZEROFILL != 0 && name != "year";
    let parts = [(true, name), (full, &arguments), (unsigned, " unsigned"), (zerofill, " zerofill")];
    parts.iter().filter(|(shown, _)| *shown).map(|(_, part)| *part).collect()
}

fn arguments(column: &Column) -> String {
    use ColumnType as T;
    let length = |default: u32| format!("({})", column.length().unwrap_or(default));
    let scale = column.scale().filter(|&scale| scale > 0);
    let digits = |default: u32| format!("({},{})", column.length().unwrap_or(default), scale.unwrap_or(0));
    match column.column_type() {
        T::TinyInt | T::Year => length(4),
        T::SmallInt => length(6),
        T::MediumInt => length(9),
        T::Int => length(11),
        T::BigInt => length(20),
        T::Bit | T::Char => length(1),
        T::VarChar => length(5),
        T::Float if scale.is_some() => digits(12),
        T::Double if scale.is_some() => digits(22),
        T::Decimal => digits(10),
        T::DateTime | T::Timestamp | T::Time => scale.map(|scale| format!("({scale})")).unwrap_or_default(),
        T::Enum | T::Set => members(column),
        T::Vector => column.length().map(length).unwrap_or_default(),
        _ => String::new(),
    }
}

fn members(column: &Column) -> String {
    let escape =
        |member: &str| member.replace('\'', "''").replace('\0', "\\0").replace('\n', "\\n").replace('\r', "\\r");
    let members: Vec<_> = column.elements().iter().map(|member| escape(member)).collect();
    format!("('{}')", members.join("','"))
}
