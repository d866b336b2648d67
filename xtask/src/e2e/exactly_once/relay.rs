//! The network between `cdc` and the broker, in which one request can be caught.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::e2e::ports::listen;

const PRODUCE: i16 = 0;
const END_TRANSACTION: i16 = 26;

/// The step of a write at which it is caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The rows do not reach the broker.
    Rows,
    /// They are stored, and the request to commit them does not reach it.
    Commit,
    /// They are committed, and the answer does not come back.
    Answer,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Set,
    Sprung,
    Released,
    Answered,
}

struct Request<'a> {
    api: i16,
    client: &'a [u8],
    body: &'a [u8],
}

struct Snare {
    matches: Box<dyn FnMut(&Request<'_>) -> bool + Send>,
    holds_answer: bool,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct State {
    broker_port: u16,
    snare: Option<Snare>,
}

pub(super) struct Relay {
    pub(super) port: u16,
    state: Arc<Mutex<State>>,
    _tasks: JoinSet<()>,
}

/// Holds one request or its answer, also after the client has gone.
pub(super) struct Trap(watch::Sender<Progress>);

impl Trap {
    pub(super) fn has_sprung(&self) -> bool {
        *self.0.borrow() >= Progress::Sprung
    }

    pub(super) fn release(&self) {
        self.0.send_modify(|progress| *progress = Progress::Released.max(*progress));
    }

    /// Whether the broker has dealt with the request since its release.
    pub(super) fn is_over(&self) -> bool {
        *self.0.borrow() == Progress::Answered
    }
}

impl Relay {
    pub(super) async fn start() -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let (port, tasks) = listen(move |client| relay(client, shared.clone())).await?;
        Ok(Self { port, state, _tasks: tasks })
    }

    pub(super) fn lead_to(&self, broker_port: u16) {
        *self.state.lock() = State { broker_port, snare: None };
    }

    /// Catches the write of the first row that holds `text`.
    pub(super) fn trap_write(&self, text: &str, step: Step) -> Trap {
        let (text, mut writer) = (text.as_bytes().to_vec(), None);
        let matches = move |request: &Request<'_>| {
            // Both requests begin with the transactional id.
            let id = string(request.body).map(|(id, _)| id.to_vec());
            if writer.is_none() && request.api == PRODUCE && request.body.windows(text.len()).any(|it| it == text) {
                writer = id;
                return step == Step::Rows;
            }
            request.api == END_TRANSACTION && writer == id
        };
        self.set(matches, step == Step::Answer)
    }

    /// Catches the request that follows `passed` others of the same client id.
    pub(super) fn trap_request(&self, client: &'static str, passed: usize) -> Trap {
        let mut counted = 0..;
        self.set(move |request| request.client == client.as_bytes() && counted.next() == Some(passed), false)
    }

    fn set(&self, matches: impl FnMut(&Request<'_>) -> bool + Send + 'static, holds_answer: bool) -> Trap {
        let progress = watch::Sender::new(Progress::Set);
        self.state.lock().snare = Some(Snare { matches: Box::new(matches), holds_answer, progress: progress.clone() });
        Trap(progress)
    }
}

/// `cdc` has one request on a connection at a time.
async fn relay(mut client: TcpStream, state: Arc<Mutex<State>>) -> Result<()> {
    let port = state.lock().broker_port;
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    broker.set_nodelay(true)?;
    loop {
        let frame = read_frame(&mut client).await?;
        let request = parse(&frame).context("the request is malformed")?;
        let snare = state.lock().snare.take_if(|snare| (snare.matches)(&request));
        if let Some(snare) = snare.as_ref().filter(|snare| !snare.holds_answer) {
            hold(&snare.progress).await?;
        }
        broker.write_all(&frame).await?;
        let answer = read_frame(&mut broker).await?;
        if let Some(snare) = snare {
            if snare.holds_answer {
                hold(&snare.progress).await?;
            }
            snare.progress.send_replace(Progress::Answered);
        }
        client.write_all(&answer).await?;
    }
}

async fn hold(progress: &watch::Sender<Progress>) -> Result<()> {
    progress.send_modify(|progress| *progress = Progress::Sprung.max(*progress));
    Ok(progress.subscribe().wait_for(|progress| *progress >= Progress::Released).await.map(drop)?)
}

/// With its length.
async fn read_frame(from: &mut TcpStream) -> Result<Vec<u8>> {
    let length = from.read_u32().await?;
    let mut frame = vec![0; 4 + length as usize];
    frame[..4].copy_from_slice(&length.to_be_bytes());
    from.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}

fn parse(frame: &[u8]) -> Option<Request<'_>> {
    let (client, body) = string(frame.get(12..)?)?;
    Some(Request { api: i16::from_be_bytes([frame[4], frame[5]]), client, body })
}

/// Also returns the rest. Null reads as empty.
fn string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(i16::from_be_bytes(*length).max(0) as usize)
}
