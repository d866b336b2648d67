//! The `kafka` suite.

pub(super) async fn run(_: &super::Args, _: &super::mysql::Mysql, _: &mut crate::report::Report) -> anyhow::Result<()> {
    anyhow::bail!("the kafka suite has no cases")
}
