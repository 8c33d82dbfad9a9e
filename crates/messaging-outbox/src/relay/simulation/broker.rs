//! A transport that does whatever its port allows.

use std::collections::HashMap;

use async_trait::async_trait;
use messaging_core::{Destination, ErrorKind};
use messaging_ports::{Fault, Outbound, Outgoing, Receipt};
use tokio::time::Instant;

use super::world::{World, number};

pub(super) const LARGEST_MESSAGE: usize = 1000;

/// What one call does with the rest of a key's messages.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Mood {
    Accepts,
    /// As when their queue is missing.
    Refuses,
    Away,
    StoresInDoubt,
    DropsInDoubt,
}

#[async_trait]
impl Outbound for World {
    async fn send(&self, _: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        self.travel().await;
        let (away, mut moods) = (self.fault(8), HashMap::new());
        let answer = |Outgoing { envelope, .. }: &Outgoing| {
            let first = || [Mood::Accepts, Mood::Refuses][usize::from(self.fault(20))];
            let mood = moods.entry(envelope.key().map(str::to_owned)).or_insert_with(first);
            *mood = match *mood {
                _ if away => Mood::Away,
                Mood::Accepts if self.fault(3) => Mood::Away,
                Mood::Accepts if self.fault(3) => Mood::StoresInDoubt,
                Mood::Accepts if self.fault(3) => Mood::DropsInDoubt,
                Mood::StoresInDoubt if self.chance(50) => Mood::DropsInDoubt,
                unchanged => unchanged,
            };
            self.receive(number(envelope), *mood)
        };
        let receipts = batch.iter().map(answer).collect();
        self.travel().await;
        receipts
    }
}

impl World {
    fn receive(&self, number: usize, mood: Mood) -> Receipt {
        let mut state = self.state();
        let message = &mut state.messages[number];
        assert!(!message.oversized, "{number} is too large to be offered");
        if message.poison || mood == Mood::Refuses {
            message.refusals += 1;
            return Err(Fault::permanent(ErrorKind::Refused, "refused"));
        }
        if matches!(mood, Mood::Accepts | Mood::StoresInDoubt) {
            state.accepted.push((number, Instant::now()));
        }
        match mood {
            Mood::Accepts => Ok(()),
            Mood::Away => Err(Fault::transient("away")),
            _ => Err(Fault::in_doubt("cut off")),
        }
    }
}
