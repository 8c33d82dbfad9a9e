#[derive(serde::Serialize, serde::Deserialize, messaging_core::Message)]
#[message(topic = "Orders")]
struct UpperCaseTopic;

fn main() {}
