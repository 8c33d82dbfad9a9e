//! What librdkafka's errors mean to a caller.

use messaging_core::{Error, ErrorKind};
use messaging_ports::{Fault, FaultKind};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub(crate) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        other => other.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

pub(crate) fn is_denied(code: Code) -> bool {
    matches!(code, Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed)
}

pub(crate) fn is_missing(code: Code) -> bool {
    matches!(code, Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicId)
}

/// Whether librdkafka could not unpack a batch. It then goes on to the next, so reading on would skip messages.
pub(crate) fn is_unreadable(code: Code) -> bool {
    matches!(code, Code::BadCompression | Code::BadMessage | Code::NotImplemented)
}

/// A failed attempt to do `what`, which changed nothing.
pub(crate) fn failed(what: &str, code: Code) -> Fault {
    let text = format!("could not {what}: {code}");
    match code {
        // Transient, so that a wrong ACL delays messages instead of setting them aside.
        _ if is_denied(code) => {
            let advice = format!("{text}; check the ACLs of this Kafka user");
            Fault::new(FaultKind::Transient, Error::new(ErrorKind::Refused, advice))
        }
        Code::InvalidTopic
        | Code::InvalidPartitions
        | Code::InvalidReplicationFactor
        | Code::InvalidConfig
        | Code::InvalidGroupId
        | Code::PolicyViolation => Fault::permanent(ErrorKind::Refused, text),
        Code::UnsupportedFeature | Code::UnsupportedVersion => Fault::permanent(ErrorKind::Unsupported, text),
        _ => Fault::transient(text),
    }
}

/// For `map_err` on a call of the client.
pub(crate) fn failed_to(what: impl AsRef<str>) -> impl Fn(KafkaError) -> Fault {
    move |error| failed(what.as_ref(), code_of(&error))
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, message)
}

pub(crate) fn permanent(error: Error) -> Fault {
    Fault::new(FaultKind::Permanent, error)
}
