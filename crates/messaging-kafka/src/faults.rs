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
        _ if is_denied(code) => Fault::transient(format!("{text}; check the ACLs of this Kafka user")),
        // It counts only the brokers that are up.
        Code::InvalidReplicationFactor => Fault::transient(format!("{text}; check `replication_factor`")),
        Code::InvalidTopic
        | Code::InvalidPartitions
        | Code::InvalidConfig
        | Code::InvalidGroupId
        | Code::PolicyViolation => Fault::permanent(ErrorKind::Refused, text),
        Code::UnsupportedFeature | Code::UnsupportedVersion => Fault::permanent(ErrorKind::Unsupported, text),
        _ => Fault::transient(text),
    }
}

/// For a send that failed on the cluster's set-up. An operator can mend that, and it says nothing against the message,
/// so it counts as an outage and spends no attempts.
pub(crate) fn mendable(fault: Fault) -> Fault {
    if fault.error().kind().is_outage() { fault } else { Fault::transient(fault.error().message()) }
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
