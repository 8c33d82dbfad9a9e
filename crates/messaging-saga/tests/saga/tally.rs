//! A saga that does what it is told.

use std::time::Duration;

use anyhow::{Result, bail};
use messaging_core::Message;
use messaging_saga::{Definition, Saga, Step};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Tally {
    pub(crate) numbers: Vec<i64>,
    pub(crate) text: String,
    pub(crate) ratio: f64,
}

/// Starts an instance, and is answered with [`Added`].
#[derive(Deserialize, Message, Serialize)]
pub(crate) struct Add(pub(crate) String, pub(crate) i64);

/// Starts an instance too, from another topic.
#[derive(Deserialize, Message, Serialize)]
pub(crate) struct Subtract(pub(crate) String, pub(crate) i64);

/// It carries how many numbers the instance has now.
#[derive(Debug, Deserialize, Message, PartialEq, Serialize)]
pub(crate) struct Added(pub(crate) usize);

#[derive(Deserialize, Message, Serialize)]
pub(crate) struct Tell(pub(crate) String, pub(crate) Vec<Order>);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Order {
    Push(i64),
    Arm(Duration, i64),
    Disarm,
    Finish,
    Fail,
    Panic,
    SendTo(String),
    ArmUndeclared,
    Grow(usize),
    DivideByZero,
}

#[derive(Debug, Deserialize, Message, PartialEq, Serialize)]
#[message(identity = "urn:message:test:ring")]
pub(crate) struct Ring(pub(crate) i64);

#[derive(Debug, Deserialize, Message, PartialEq, Serialize)]
pub(crate) struct Rang(pub(crate) i64);

impl Saga for Tally {
    const NAME: &str = "tally";

    fn define() -> Definition<Self> {
        Definition::<Self>::started_by(|add: &Add| add.0.clone(), |tally, add, step| tally.push(add.1, step))
            .or_started_by(|take: &Subtract| take.0.clone(), |tally, take, step| tally.push(-take.1, step))
            .continued_by(|tell: &Tell| tell.0.clone(), Self::obey)
            .on_timeout(|_, Ring(n), step| step.publish(Rang(n)))
    }
}

impl Tally {
    fn push(&mut self, number: i64, step: &mut Step) {
        self.numbers.push(number);
        step.publish(Added(self.numbers.len()));
    }

    pub(crate) fn obey(&mut self, Tell(_, orders): Tell, step: &mut Step) -> Result<()> {
        for order in orders {
            match order {
                Order::Push(number) => self.push(number, step),
                Order::Arm(after, n) => step.set_timeout(after, Ring(n)),
                Order::Disarm => step.cancel_timeout::<Ring>(),
                Order::Finish => step.complete(),
                Order::Fail => bail!("told to fail"),
                Order::Panic => std::panic::resume_unwind(Box::new("told to panic")),
                Order::SendTo(subscriber) => step.send(&subscriber, Rang(0)),
                Order::ArmUndeclared => step.set_timeout(Duration::ZERO, Rang(0)),
                Order::Grow(bytes) => self.text = "x".repeat(bytes),
                Order::DivideByZero => self.ratio = f64::NAN,
            }
        }
        Ok(())
    }
}
