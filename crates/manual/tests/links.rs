//! Each relative link in the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::Path;

fn anchor(heading: &str) -> String {
    let kept = heading.trim().to_lowercase().replace(' ', "-");
    kept.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_heading = |text: String| {
        text.lines().any(|line| line.starts_with("##") && anchor(line.trim_start_matches('#')) == wanted)
    };
    target.exists() && (wanted.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
}

#[test]
fn no_link_is_broken_and_the_readme_lists_every_page() -> std::io::Result<()> {
    let readme = fs::read_to_string("../../README.md")?;
    let mut pages = vec!["../../README.md".into(), "../../CONTRIBUTING.md".into()];
    let mut broken = Vec::new();
    for entry in fs::read_dir("../../docs")? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".md") {
            broken.extend((!readme.contains(&format!("(docs/{name})"))).then(|| format!("{name} is not listed")));
            pages.push(entry.path());
        }
    }
    for page in pages {
        let text = fs::read_to_string(&page)?;
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        let dead = links.filter(|link| !link.contains("://") && !leads_somewhere(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert_eq!(broken, [""; 0]);
    Ok(())
}
