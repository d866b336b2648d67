//! The statements for rows, with no server.

use tiderace_common::{Atomicity, Result, RowWrite};

use super::literal::Vectors;
use super::plan::plan;
use super::render::{Renderer, Style};

/// Passes `take` the requests that would write `rows` to MySQL, in an order in which they can run.
///
/// The settings of the sink and of the server are the defaults. `BEGIN` and `COMMIT` are left out.
pub fn mysql_requests(rows: &[RowWrite], mut take: impl FnMut(&[u8])) -> Result<()> {
    let vectors = Vectors::Converted;
    let style = Style { max_packet: 64 << 20, multi_statement: true, multi_row: true, row_constructors: true, vectors };
    for txn in plan(rows, Atomicity::None, 1024).iter().flatten().flatten() {
        let mut renderer = Renderer::new(style, false);
        txn.pieces.iter().try_for_each(|piece| renderer.piece(piece))?;
        renderer.script.requests().for_each(&mut take);
    }
    Ok(())
}
