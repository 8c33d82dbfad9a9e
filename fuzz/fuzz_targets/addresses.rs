#![no_main]

use messaging_core::{Address, Topic, scrub};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Address>() {
        Ok(address) => {
            assert_eq!(address.to_string(), text);
            if let Some(identity) = address.identity() {
                assert_eq!(Topic::derived_from(&identity).ok().as_ref(), address.topic());
            }
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
    let scrubbed = scrub(text);
    assert!(scrubbed.len() <= 2048 && !scrubbed.contains(char::is_control));
});
