use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::messaging;

const EVENT: &str = r#"{"specversion":"1.0","id":"1","source":"/shop","type":"placed","data":{"n":1.10,"é":1e400}}"#;

/// Runs `messaging envelope ARGUMENTS events.json`, and gives the exit code, the output and the errors.
fn run(arguments: &[&str], content: impl AsRef<[u8]>) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events.json");
    fs::write(&path, content).unwrap();
    let output = messaging([&["envelope"], arguments, &[path.to_str().unwrap()]].concat()).unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn an_event_gives_an_event_and_several_give_an_array() {
    let two = format!("[\n{EVENT},\n{EVENT}\n]\n");
    for (input, output) in [
        (EVENT.to_owned(), format!("{EVENT}\n")),
        (format!("[{EVENT}]"), format!("[\n{EVENT}\n]\n")),
        (format!(" [ {EVENT} ,\n{EVENT} ] "), two.clone()),
        (format!("{EVENT}\r\n\r\n{EVENT}\r\n"), two),
        ("[]".to_owned(), "[]\n".to_owned()),
    ] {
        assert_eq!(run(&["format"], &input), (0, output, String::new()), "{input}");
    }
}

#[test]
fn files_saved_on_windows_are_read() {
    let marked = format!("\u{feff}{EVENT}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run(&["format"], &marked).1.trim(), EVENT);
    assert_eq!(run(&["format"], utf16).1.trim(), EVENT);
}

#[test]
fn check_names_the_file_event_line_and_attribute_of_every_refusal() {
    let lines =
        [EVENT, &EVENT.replace(r#""id":"1""#, r#""id":"""#), "", EVENT, &EVENT.replace(r#""type""#, r#""kind""#)];
    let (code, output, errors) = run(&["check"], lines.join("\n"));
    let errors: Vec<_> = errors.lines().collect();
    assert_eq!((code, output.as_str(), errors.len()), (1, "", 2));
    assert!(errors[0].contains("events.json: event 2, line 2: attribute `id` must not be empty"), "{errors:?}");
    assert!(errors[1].contains("events.json: event 4, line 5: attribute `type` is missing"), "{errors:?}");
}

#[test]
fn strict_refuses_what_is_otherwise_tolerated() {
    let event = EVENT.replace(r#""id""#, r#""tenant_id":"acme","id""#);
    assert_eq!(run(&["check"], &event).0, 0);
    let (code, _, errors) = run(&["check", "--strict"], &event);
    assert!(code == 1 && errors.contains("`tenant_id`"), "{errors}");
}

#[test]
fn a_broken_file_fails_with_the_reason() {
    for (input, reason) in [
        (String::new(), "the file is empty"),
        (format!("[{EVENT}"), "ends inside the array"),
        (format!("[{EVENT},]"), "ends with a comma"),
        (format!("[{EVENT}{EVENT}]"), "expected `,` or `]`"),
        (format!("[[{EVENT}]]"), "must be a JSON object"),
        (format!("{EVENT}\n{{\n\"id\" 1}}"), "event 2, line 3: the JSON is malformed"),
        (format!("{EVENT} trailing"), "must be a JSON object"),
    ] {
        for command in ["check", "format"] {
            let (code, output, errors) = run(&[command], &input);
            assert!(code == 1 && errors.contains(reason), "{input}: {errors}");
            assert!(serde_json::from_str::<serde::de::IgnoredAny>(&output).is_err(), "{output} looks complete");
        }
    }
}

#[test]
fn every_file_is_checked_and_none_steers_the_terminal() {
    let (code, output, errors) = run(&["check", "no-such-\u{1b}[2J-file"], EVENT);
    assert!(code == 1 && output.contains("1 event accepted"), "{output}");
    assert!(errors.contains("cannot open it") && !errors.contains('\u{1b}'), "{errors}");
    let (_, _, errors) = run(&["check"], EVENT.replace(r#""id""#, r#""\u001b[2J":1,"id""#));
    assert!(errors.contains(r"\u{1b}[2J"), "{errors}");
}

/// `CLOUDEVENTS_SAMPLES` names a folder whose subfolders `valid`, `tolerated` and `invalid` hold event files.
#[test]
#[ignore = "needs CLOUDEVENTS_SAMPLES"]
fn sample_files_get_their_folders_verdict_and_lose_nothing() {
    let samples = PathBuf::from(std::env::var_os("CLOUDEVENTS_SAMPLES").expect("CLOUDEVENTS_SAMPLES is not set"));
    for (folder, verdicts) in [("valid", [0, 0]), ("tolerated", [0, 1]), ("invalid", [1, 1])] {
        let paths: Vec<_> = fs::read_dir(samples.join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!paths.is_empty(), "{folder} is empty");
        for path in paths {
            let content = fs::read(&path).unwrap();
            assert_eq!([run(&["check"], &content).0, run(&["check", "--strict"], &content).0], verdicts, "{path:?}");
            if verdicts[0] == 0 {
                let formatted = run(&["format"], &content).1;
                assert_eq!(members(formatted.as_bytes()), members(&content), "{path:?}");
                assert!(verdicts[1] == 1 || run(&["check", "--strict"], &formatted).0 == 0, "{path:?}");
            }
        }
    }
}

/// The members of each event that are not null, with the time in one spelling.
fn members(document: &[u8]) -> Vec<Vec<(String, Value)>> {
    type Event = std::collections::BTreeMap<String, Box<serde_json::value::RawValue>>;
    let events = serde_json::from_slice::<Vec<Event>>(document)
        .unwrap_or_else(|_| vec![serde_json::from_slice(document).unwrap()]);
    let value = |name: &str, json: &str| match (name, serde_json::from_str(json)) {
        ("time", Ok(Value::String(time))) => time.parse::<messaging_core::Timestamp>().unwrap().to_string().into(),
        (_, Ok(Value::String(text))) => Value::String(text),
        _ => Value::Array(vec![json.into()]),
    };
    let members = |event: Event| {
        let set = event.into_iter().filter(|(_, json)| json.get() != "null");
        set.map(|(name, json)| (name.clone(), value(&name, json.get()))).collect()
    };
    events.into_iter().map(members).collect()
}
