//! The saga's steps, the demonstration, and hosts that are killed.

mod kill;
mod steps;

const PROGRAM: &str = env!("CARGO_BIN_EXE_checkout");

#[test]
fn the_demonstration_reaches_each_ending() {
    let output = std::process::Command::new(PROGRAM).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    let endings: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("  Ended")).collect();
    assert_eq!(endings, ["(Shipped)", "(OutOfStock)", "(Declined)", "(NotPaidInTime)"]);
    assert!(text.ends_with("8 teapots are on the shelf, and 2 were shipped for 4000 cents.\n"), "{text}");
}
