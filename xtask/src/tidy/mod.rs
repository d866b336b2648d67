//! Rules of the repository that the compiler cannot check. Each rule is a function from data to a
//! list of violations.

pub(crate) mod languages;
mod packages;
mod published;
mod sources;

use anyhow::Result;

use crate::report::Report;
use crate::workspace::{self, members};

pub(crate) async fn run(report: &mut Report) -> Result<()> {
    let mut judge = |rule: &str, violations: Vec<String>| {
        if violations.is_empty() {
            report.pass(rule);
        } else {
            report.fail(rule, format_args!("\n{}", violations.join("\n")));
        }
    };

    let root = workspace::root().await?;
    let packages = members::load(&root).await?;
    judge("packages are named after their folders", packages::misnamed(&packages));
    judge("libraries meet only in common", packages::layering(&packages));
    for name in members::CORE {
        let tree = packages::dependency_tree(name).await?;
        judge(&format!("{name} needs no gRPC, database driver or C"), packages::heavy(&tree));
    }

    let files = sources::load(&root).await?;
    judge("published crates have a README, the licence, an example and docs", published::incomplete(&packages, &files));
    judge("libraries install no subscriber, allocator or runtime", published::process_wide(&packages, &files));
    judge("the testbed's encoders use no decoder of the product", sources::shared_codecs(&files));
    judge("no path of a developer's machine", sources::machine_paths(&files));
    judge("no work put off", sources::postponed_work(&files));
    Ok(())
}
