//! Saves the checkpoint that a dispatcher reports, and resumes from it as a restarted process would.

use std::error::Error;

use tiderace_cluster::{DataDir, LocalTransport};
use tiderace_common::{
    ChangefeedId, DispatcherId, ErrorKind, MetadataStore, Position, Reports, Stage, Status, Transport, Ts,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::temp_dir().join(format!("resume-from-checkpoint-{}", std::process::id()));
    let orders: ChangefeedId = "orders".parse()?;
    let directory = DataDir::open(&path)?;
    let first = directory.begin_term(&orders, Ts(100)).await?;
    println!("epoch {} starts at {}", first.epoch, first.checkpoint);

    // A dispatcher says how far it has written, and the maintainer saves that.
    let transport = LocalTransport::new("here".into());
    let mut mailbox = transport.listen_for_reports(&orders);
    let status = Status::new(DispatcherId(1), Position::ddl(Ts(250)), Stage::Running);
    let reports = Reports::new(transport.node(), first.epoch).with_statuses(vec![status]);
    transport.send_reports(&transport.node(), &orders, reports).await?;
    let flushed = mailbox.recv().await.ok_or("the mailbox is closed")?.statuses[0].flushed;
    directory.save_checkpoint(&orders, first.epoch, flushed.checkpoint()).await?;
    println!("saved the checkpoint {}", flushed.checkpoint());
    drop(directory);

    let directory = DataDir::open(&path)?;
    let second = directory.begin_term(&orders, Ts(100)).await?;
    println!("epoch {} resumes at {}", second.epoch, second.checkpoint);
    let late =
        directory.save_checkpoint(&orders, first.epoch, Ts(999)).await.err().ok_or("a late save went through")?;
    println!("a late save is refused: {late}");

    std::fs::remove_dir_all(path)?;
    assert_eq!((second.checkpoint, late.kind()), (Ts(250), ErrorKind::Fenced));
    Ok(())
}
