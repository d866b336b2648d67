//! The network between `cdc` and the broker.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::e2e::ports::listen;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Whole,
    LosingAnswers,
    Cut,
}

pub(super) struct Link {
    pub(super) port: u16,
    /// With the broker's port.
    state: watch::Sender<(State, u16)>,
    _tasks: JoinSet<()>,
}

impl Link {
    /// It is cut until it leads somewhere.
    pub(super) async fn start() -> Result<Self> {
        let (state, watched) = watch::channel((State::Cut, 0));
        let (port, tasks) = listen(move |client| relay(client, watched.clone())).await?;
        Ok(Self { port, state, _tasks: tasks })
    }

    pub(super) fn lead_to(&self, broker_port: u16) {
        self.state.send_replace((State::Whole, broker_port));
    }

    /// Requests still arrive.
    pub(super) fn lose_answers(&self) {
        self.state.send_modify(|(state, _)| *state = State::LosingAnswers);
    }

    /// Closes every connection, and each new one.
    pub(super) fn cut(&self) {
        self.state.send_modify(|(state, _)| *state = State::Cut);
    }

    pub(super) fn mend(&self) {
        self.state.send_modify(|(state, _)| *state = State::Whole);
    }
}

async fn relay(mut client: TcpStream, mut state: watch::Receiver<(State, u16)>) -> Result<()> {
    let (now, (first, port)) = (state.clone(), *state.borrow());
    if first == State::Cut {
        return Ok(());
    }
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    broker.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) = (client.split(), broker.split());
    let answers = async {
        let (mut buffer, mut has_lost) = (vec![0; 1 << 16], false);
        while let length @ 1.. = from_broker.read(&mut buffer).await? {
            has_lost |= now.borrow().0 != State::Whole;
            if !has_lost {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        sent = tokio::io::copy(&mut from_client, &mut to_broker) => Ok(sent.map(drop)?),
        answered = answers => answered,
        _ = state.wait_for(|(state, _)| *state == State::Cut) => Ok(()),
    }
}
