//! Changefeed metadata and the transport between maintainers and dispatchers.
