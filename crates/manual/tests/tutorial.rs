//! The program of docs/getting-started.md, with its own tests.

include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));

#[test]
fn it_runs_to_its_end_and_does_so_again_on_the_same_files() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::env::set_current_dir(&folder)?;
    main()?;
    main()
}
