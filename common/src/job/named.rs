//! Gives the arguments of a version 1 job, which are a list, the names and the shape that version 2 gives them.

use serde_json::{Map, Value, json};

use super::{ActionType as Action, Job, JobState, SubJob};

/// The names of the elements of a version 1 argument list. Empty for an action that we do not know.
///
/// Some jobs replace their arguments when they finish or roll back, so the state matters. An empty name marks an
/// element without a counterpart in version 2.
pub fn argument_names(action: Action, state: JobState) -> &'static [&'static str] {
    let replaced = match state {
        JobState::DONE | JobState::SYNCED => finished(action),
        JobState::ROLLING_BACK | JobState::ROLLBACK_DONE => undoing(action, state),
        _ => None,
    };
    replaced.unwrap_or_else(|| submitted(action))
}

const DROP_COLUMN: &[&str] = &["column_info", "ignore_existence_err", "index_ids", "partition_ids"];
const DROPPED_PARTITIONS: &[&str] = &["old_physical_tbl_ids", "old_global_indexes"];

fn submitted(action: Action) -> &'static [&'static str] {
    match action {
        Action::CREATE_SCHEMA => &["db_info"],
        Action::DROP_SCHEMA => &["fk_check"],
        Action::MODIFY_SCHEMA_CHARSET => &["to_charset", "to_collate"],
        Action::MODIFY_SCHEMA_PLACEMENT => &["policy_ref"],
        Action::MODIFY_SCHEMA_READ_ONLY => &["read_only", "ddl_start_ts"],
        Action::CREATE_TABLE | Action::CREATE_TABLES => &["table_info", "fk_check"],
        Action::CREATE_VIEW => &["table_info", "on_exist_replace", "old_view_tbl_id"],
        Action::CREATE_SEQUENCE | Action::REPAIR_TABLE => &["table_info"],
        Action::ALTER_SEQUENCE => &["ident", "seq_options"],
        Action::DROP_TABLE => &["identifiers", "fk_check"],
        Action::TRUNCATE_TABLE => &["new_table_id", "fk_check", "new_partition_ids"],
        Action::RENAME_TABLE => &["old_schema_id", "new_table_name", "old_schema_name"],
        Action::RENAME_TABLES => {
            &["old_schema_id", "new_schema_id", "new_table_name", "table_id", "old_schema_name", "old_table_name"]
        }
        Action::RECOVER_TABLE | Action::RECOVER_SCHEMA => &["recover_info", "check_flag"],
        Action::MODIFY_TABLE_COMMENT => &["comment"],
        Action::MODIFY_TABLE_CHARSET => &["to_charset", "to_collate", "needs_overwrite_cols"],
        Action::REBASE_AUTO_ID | Action::REBASE_AUTO_RANDOM => &["new_base", "force"],
        Action::MODIFY_AUTO_ID_CACHE => &["new_cache"],
        Action::SHARD_ROW_ID => &["shard_row_id_bits"],
        Action::ALTER_TTL => &["ttl_info", "ttl_enable", "ttl_cron_job_schedule"],
        Action::ADD_COLUMN => &["column_info", "position", "offset", "ignore_existence_err"],
        Action::DROP_COLUMN => DROP_COLUMN,
        Action::SET_DEFAULT_VALUE => &["column_info"],
        Action::MODIFY_COLUMN => &[
            "column",
            "old_column_name",
            "position",
            "modify_column_type",
            "new_shard_bits",
            "changing_column",
            "",
            "removed_idxs",
            "old_column_id",
        ],
        Action::ADD_INDEX => &["unique", "index_name", "index_part_specifications", "index_option", "hidden_cols"],
        Action::ADD_PRIMARY_KEY => &["unique", "index_name", "index_part_specifications", "index_option", "sql_mode"],
        Action::ADD_COLUMNAR_INDEX => {
            &["index_name", "index_part_specifications", "index_option", "func_expr", "columnar_index_type"]
        }
        Action::DROP_INDEX | Action::DROP_PRIMARY_KEY => {
            &["index_name", "if_exist", "index_id", "partition_ids", "is_vector"]
        }
        Action::RENAME_INDEX => &["index_name", "index_name"],
        Action::ALTER_INDEX_VISIBILITY => &["index_name", "invisible"],
        Action::ADD_FOREIGN_KEY => &["fk_info", "fk_check"],
        Action::DROP_FOREIGN_KEY => &["fk_name"],
        Action::ADD_CHECK_CONSTRAINT => &["constraint_info"],
        Action::DROP_CHECK_CONSTRAINT | Action::ALTER_CHECK_CONSTRAINT => &["constraint_name", "enforced"],
        Action::ADD_PARTITION => &["part_info"],
        Action::DROP_PARTITION => &["part_names"],
        Action::TRUNCATE_PARTITION => &["old_partition_ids", "new_partition_ids", "affinity_groups_prepared"],
        Action::REORGANIZE_PARTITION | Action::PARTITION_BY | Action::REMOVE_PARTITIONING => {
            &["part_names", "part_info"]
        }
        Action::EXCHANGE_PARTITION => {
            &["partition_id", "pt_schema_id", "pt_table_id", "partition_name", "with_validation"]
        }
        Action::ALTER_TABLE_ATTRIBUTES => &["label_rule"],
        Action::ALTER_PARTITION_ATTRIBUTES => &["partition_id", "label_rule"],
        Action::ALTER_TABLE_PLACEMENT => &["placement_policy_ref"],
        Action::ALTER_PARTITION_PLACEMENT => &["partition_id", "policy_ref_info"],
        Action::CREATE_PLACEMENT_POLICY => &["policy", "replace_on_exist"],
        Action::ALTER_PLACEMENT_POLICY => &["policy"],
        Action::DROP_PLACEMENT_POLICY => &["policy_name"],
        Action::CREATE_RESOURCE_GROUP | Action::ALTER_RESOURCE_GROUP | Action::DROP_RESOURCE_GROUP => &["rg_info"],
        Action::SET_TIFLASH_REPLICA => &["tiflash_replica"],
        Action::UPDATE_TIFLASH_REPLICA_STATUS => &["available", "physical_id"],
        Action::MODIFY_ENGINE_ATTRIBUTE => &["engine_attribute"],
        Action::FLASHBACK_CLUSTER => &[
            "flashback_ts",
            "pd_schedule_value",
            "enable_gc",
            "enable_auto_analyze",
            "super_read_only",
            "locked_region_cnt",
            "start_ts",
            "commit_ts",
            "enable_ttl_job",
            "key_ranges",
        ],
        _ => &[],
    }
}

fn finished(action: Action) -> Option<&'static [&'static str]> {
    Some(match action {
        Action::DROP_SCHEMA => &["all_dropped_table_ids"],
        Action::DROP_TABLE | Action::DROP_VIEW | Action::DROP_SEQUENCE => {
            &["start_key", "old_partition_ids", "old_rule_ids"]
        }
        Action::TRUNCATE_TABLE => &["", "old_partition_ids"],
        Action::MODIFY_COLUMN => &["index_ids", "partition_ids", "new_index_ids"],
        Action::ADD_INDEX | Action::ADD_PRIMARY_KEY | Action::ADD_COLUMNAR_INDEX => {
            &["index_id", "if_exist", "partition_ids", "is_global"]
        }
        Action::DROP_PARTITION | Action::REORGANIZE_PARTITION | Action::PARTITION_BY | Action::REMOVE_PARTITIONING => {
            DROPPED_PARTITIONS
        }
        _ => return None,
    })
}

fn undoing(action: Action, state: JobState) -> Option<&'static [&'static str]> {
    Some(match action {
        Action::ADD_COLUMN => DROP_COLUMN,
        Action::ADD_INDEX | Action::ADD_PRIMARY_KEY | Action::ADD_COLUMNAR_INDEX => {
            &["index_name", "if_exist", "partition_ids"]
        }
        Action::ADD_PARTITION if state == JobState::ROLLING_BACK => &["part_names"],
        Action::ADD_PARTITION => DROPPED_PARTITIONS,
        _ if state == JobState::ROLLBACK_DONE => finished(action)?,
        _ => return None,
    })
}

fn named(action: Action, state: JobState, raw: &Value) -> Map<String, Value> {
    let list = match raw {
        Value::Object(named) => return named.clone(),
        Value::Array(list) => list,
        _ => return Map::new(),
    };
    let names = argument_names(action, state);
    let pairs = names.iter().zip(list).filter(|(name, _)| !name.is_empty());
    let mut args: Map<_, _> = pairs.map(|(&name, value)| (name.into(), value.clone())).collect();
    let mut wrap = |name: &str, wrapper: fn(Value) -> Value| {
        if let Some(value) = args.get_mut(name) {
            *value = wrapper(value.take());
        }
    };
    match action {
        Action::LOCK_TABLE | Action::UNLOCK_TABLE | Action::ALTER_TABLE_MODE | Action::REFRESH_META => {
            return list.first().and_then(Value::as_object).cloned().unwrap_or_default();
        }
        Action::RECOVER_TABLE => wrap("recover_info", |table| json!({"RecoverTableInfos": [table]})),
        Action::DROP_RESOURCE_GROUP => wrap("rg_info", |name| json!({"name": name})),
        _ if names == DROP_COLUMN => wrap("column_info", |name| json!({"name": name})),
        Action::FLASHBACK_CLUSTER => {
            for switch in ["enable_auto_analyze", "super_read_only", "enable_ttl_job"] {
                wrap(switch, |word| json!(word == "ON"));
            }
        }
        Action::CREATE_TABLES => return gathered("tables", "table_info", args),
        Action::RENAME_TABLES => return gathered("rename_table_infos", "table_id", args),
        Action::RENAME_INDEX => {
            return gathered("index_args", "index_name", Map::from_iter([("index_name".into(), raw.clone())]));
        }
        Action::ADD_INDEX
        | Action::ADD_PRIMARY_KEY
        | Action::ADD_COLUMNAR_INDEX
        | Action::DROP_INDEX
        | Action::DROP_PRIMARY_KEY => {
            if action == Action::ADD_COLUMNAR_INDEX {
                wrap("index_part_specifications", |part| json!([part]));
            }
            let partitions = args.remove_entry("partition_ids");
            let mut args = gathered("index_args", names.first().unwrap_or(&""), args);
            args.extend(partitions);
            return args;
        }
        _ => {}
    }
    args
}

/// Turns parallel lists into one list of objects called `name`. If `leader` is no list, `fields` are one object.
fn gathered(name: &str, leader: &str, fields: Map<String, Value>) -> Map<String, Value> {
    let nth_object = |nth: usize| {
        let field = |(name, value): (&String, &Value)| match value {
            Value::Array(list) => Some((name.clone(), list.get(nth)?.clone())),
            // A flag can hold for every object. Anything larger would be copied once for each.
            Value::Bool(_) => Some((name.clone(), value.clone())),
            _ => None,
        };
        fields.iter().filter_map(field).collect::<Value>()
    };
    let objects = match fields.get(leader) {
        Some(Value::Array(list)) => (0..list.len()).map(nth_object).collect(),
        Some(Value::Null) | None => Vec::new(),
        Some(_) => vec![Value::Object(fields)],
    };
    Map::from_iter([(name.into(), objects.into())])
}

impl Job {
    /// The arguments as version 2 names them, whichever version the job has. Zeros and empty lists may be missing.
    pub fn named_args(&self) -> Map<String, Value> {
        named(self.action, self.state, &self.raw_args)
    }
}

impl SubJob {
    /// As [`Job::named_args`].
    pub fn named_args(&self) -> Map<String, Value> {
        named(self.action, self.state, &self.raw_args)
    }
}
