//! Makes each page the documentation of an empty module, so that a new page is tested without being listed. The
//! blocks of the tutorial are joined into one program instead.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

const TUTORIAL: &str = "../../docs/getting-started.md";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../docs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("tutorial.rs"), rust_blocks(&fs::read_to_string(TUTORIAL)?))?;

    let mut pages = vec![Path::new("../../README.md").to_owned()];
    for entry in fs::read_dir("../../docs")? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md") && page != Path::new(TUTORIAL));
    let mut modules = String::new();
    for page in &pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {page:?})");
        modules += &format!("#[doc = include_str!({path})]\nmod {name} {{}}\n");
    }
    Ok(fs::write(out.join("pages.rs"), modules)?)
}

fn rust_blocks(page: &str) -> String {
    page.split("```").filter_map(|block| block.strip_prefix("rust")).collect()
}
