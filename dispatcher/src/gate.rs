//! How a dispatcher gets past a DDL or a syncpoint.

use std::fmt;
use std::sync::Arc;

use tiderace_common::{Barrier, DdlEvent, Position, Scope, Span, Stage, Ts};

/// An event that nothing later may overtake.
#[derive(Clone, Debug)]
pub(crate) enum BlockEvent {
    Ddl(Arc<DdlEvent>),
    Syncpoint(Ts),
}

#[derive(Debug, Default)]
pub(crate) enum Gate {
    #[default]
    Open,
    /// Earlier rows are not yet flushed.
    Draining(BlockEvent),
    /// Waits for the maintainer's Write or Pass.
    Waiting(BlockEvent),
    /// Is to write the event, and has not yet handed it to the sink.
    Chosen(BlockEvent),
    Writing(BlockEvent),
}

impl BlockEvent {
    pub(crate) fn position(&self) -> Position {
        match self {
            Self::Ddl(ddl) => ddl.position(),
            Self::Syncpoint(ts) => Position::syncpoint(*ts),
        }
    }

    fn barrier(&self) -> Barrier {
        let scope = match self {
            Self::Ddl(ddl) => ddl.scope.clone(),
            Self::Syncpoint(_) => Scope::All,
        };
        Barrier::new(self.position(), scope)
    }

    fn concerns_only(&self, span: &Span) -> bool {
        matches!(self.barrier().scope, Scope::Tables(tables) if span.is_whole() && *tables == [span.table()])
    }
}

impl fmt::Display for BlockEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}", self.position())?;
        match self {
            Self::Ddl(ddl) => ddl.statements.first().map_or(Ok(()), |first| write!(f, " ({:.200})", first.query)),
            Self::Syncpoint(_) => Ok(()),
        }
    }
}

impl Gate {
    /// The event that the dispatcher has received and not passed.
    pub(crate) fn event(&self) -> Option<&BlockEvent> {
        match self {
            Self::Open => None,
            Self::Draining(event) | Self::Waiting(event) | Self::Chosen(event) | Self::Writing(event) => Some(event),
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        match self {
            Self::Open | Self::Draining(_) => Stage::Running,
            Self::Waiting(event) => Stage::Waiting(event.barrier()),
            Self::Chosen(event) | Self::Writing(event) => Stage::Writing(event.barrier()),
        }
    }

    /// All earlier rows are flushed. Returns whether that was awaited.
    pub(crate) fn handle_drained(&mut self, span: &Span) -> bool {
        let Self::Draining(event) = self else { return false };
        let event = event.clone();
        *self = if event.concerns_only(span) { Self::Chosen(event) } else { Self::Waiting(event) };
        true
    }

    pub(crate) fn handle_write(&mut self, barrier: Position) {
        if let Some(event) = self.waiting_at(barrier) {
            *self = Self::Chosen(event.clone());
        }
    }

    pub(crate) fn handle_pass(&mut self, barrier: Position) {
        if self.waiting_at(barrier).is_some() {
            *self = Self::Open;
        }
    }

    /// Returns the event to write, once. The caller opens the gate when the sink has confirmed it.
    pub(crate) fn poll_write(&mut self) -> Option<BlockEvent> {
        let Self::Chosen(event) = self else { return None };
        let event = event.clone();
        *self = Self::Writing(event.clone());
        Some(event)
    }

    /// An action counts only here. Any other is stale, repeated or early, which is normal and changes nothing.
    fn waiting_at(&self, barrier: Position) -> Option<&BlockEvent> {
        match self {
            Self::Waiting(event) if event.position() == barrier => Some(event),
            _ => None,
        }
    }
}
