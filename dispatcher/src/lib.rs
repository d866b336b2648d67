//! Dispatchers: each writes one span's event stream to a sink.
