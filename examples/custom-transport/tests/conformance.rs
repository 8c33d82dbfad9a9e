//! Runs the conformance suite.

use custom_transport::Shelf;
use messaging_conformance::Suite;

fn main() -> std::process::ExitCode {
    Suite::new("shelf", || async {
        let shelf = Shelf::default();
        Ok(move || shelf.connect())
    })
    .run()
}
