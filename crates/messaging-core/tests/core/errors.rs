use std::error::Error as _;
use std::io;
use std::time::Duration;

use anyhow::Context;
use messaging_core::{Error, ErrorKind, Failure, FailureKind, HandlerError, scrub};

#[test]
fn codes_never_change() {
    use ErrorKind::*;
    let validation = [
        InvalidTopic,
        InvalidEnvelope,
        UnregisteredEvent,
        DuplicateRegistration,
        InvalidName,
        InvalidAddress,
        InvalidConfiguration,
        TooLarge,
        MissingCodec,
        Unsupported,
        NoSuchQueue,
        Refused,
    ];
    let families: [(&str, &[ErrorKind]); 3] = [
        ("VALIDATION", &validation),
        ("UNAVAILABLE", &[Unavailable, QueueFull, InDoubt, Stopped, RequestTimeout]),
        ("UNEXPECTED", &[HandlerPanicked, HandlerTimeout, ResponderFailed, Storage, TaskFailed]),
    ];
    for (family, kinds) in families {
        for (kind, number) in kinds.iter().zip(1..) {
            assert_eq!(kind.code(), format!("MESSAGING_{family}_{number:03}"));
        }
    }
}

#[test]
fn context_keeps_the_kind_and_the_cause() {
    let error = Error::new(ErrorKind::QueueFull, "no room").with_source("the cause").context("topic `a`");
    assert_eq!(error.to_string(), "topic `a`: no room [MESSAGING_UNAVAILABLE_002]");
    assert_eq!(error.source().unwrap().to_string(), "the cause");
}

#[test]
fn the_outermost_class_is_found_through_any_wrapper() {
    let delay = Duration::from_secs(5);
    let through_anyhow = Err::<(), _>(Failure::unavailable("down")).context("billing").unwrap_err();
    let cases: [(HandlerError, _, _); 7] = [
        ("plain".into(), FailureKind::Retry, "plain"),
        (Failure::permanent("bad").into(), FailureKind::Permanent, "bad"),
        (anyhow::Error::from(Failure::conflict("lock")).into(), FailureKind::Conflict, "lock"),
        (through_anyhow.into(), FailureKind::Unavailable, "billing: down"),
        (io::Error::other(Failure::permanent("bad")).into(), FailureKind::Permanent, "bad"),
        (Failure::retry_after(delay, Failure::permanent("bad")).into(), FailureKind::RetryAfter(delay), "bad"),
        (Error::new(ErrorKind::Stopped, "bus").into(), FailureKind::Unavailable, "bus [MESSAGING_UNAVAILABLE_004]"),
    ];
    for (error, kind, text) in cases {
        assert_eq!((error.kind(), error.to_string().as_str()), (kind, text));
    }
}

#[test]
fn an_error_inside_anyhow_can_still_be_found() {
    let error = HandlerError::from(anyhow::Error::from(io::Error::from(io::ErrorKind::TimedOut)));
    assert_eq!(error.find::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::TimedOut));
}

#[test]
fn scrubbed_text_is_one_short_line_without_passwords() {
    for (text, scrubbed) in [
        ("cannot reach amqp://ada:p@ss/w@host/vhost: refused", "cannot reach amqp://ada:***@host/vhost: refused"),
        ("postgres://db/shop?Password=secret&user=ada", "postgres://db/shop?Password=***&user=ada"),
        ("host=db sasl.password=secret port=1", "host=db sasl.password=*** port=1"),
        ("http://host:80/a ada@example.com", "http://host:80/a ada@example.com"),
        ("a\0b\nc\u{1b}[2J\u{202e}", "a b c [2J "),
    ] {
        assert_eq!(scrub(text), scrubbed);
    }
    let long = scrub(&format!("{} amqp://ada:{}@host", "é".repeat(1000), "secret".repeat(50)).repeat(2));
    assert!(long.len() <= 2048 && long.ends_with('…') && !long.contains("secret"), "{long}");
}
