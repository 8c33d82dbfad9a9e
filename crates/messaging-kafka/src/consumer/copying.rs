//! Moves messages to the retry and dead-letter topics. A message is finished only when its copy is confirmed.
//!
//! A topic that takes no copy must hold up neither the other verdicts nor a rebalance. So the message goes back to its
//! lane, unfinished: a retry waits there for its time, and a dead letter until the topic takes it.

use std::sync::Arc;

use messaging_core::Timestamp;
use messaging_ports::{DeadReason, Fault, Receipt};

use super::desk::Move;
use super::lane::Stranded;
use super::plan::{Log, SharedQueue};
use super::shared::Shared;
use crate::copies;
use crate::record::Draft;

impl Shared {
    /// Fails only in an outage, which leaves the verdicts on the uncopied messages pending.
    pub(super) async fn copy(
        &self,
        queue: &SharedQueue,
        retries: Vec<Move<Timestamp>>,
        deaths: Vec<Move<DeadReason>>,
    ) -> Result<(), Fault> {
        let mut reachable = self.cluster.check();
        let (retried, buried) = if reachable.is_ok() {
            let retried = self.store(&queue.retry, &retries, |Move { verdict, record, detail }| {
                copies::retry(record, verdict.history, *detail).in_partition(record.partition % queue.retry.partitions)
            });
            let buried = self.store(&queue.dead, &deaths, |Move { verdict, record, detail }| {
                copies::dead(record, &queue.names, detail, verdict.history)
            });
            let receipts = tokio::join!(retried, buried);
            reachable = self.cluster.check();
            receipts
        } else {
            (vec![reachable.clone(); retries.len()], vec![reachable.clone(); deaths.len()])
        };

        let (mut desk, mut pending) = (self.desk.lock(), Vec::new());
        if let Some(fault) = first_fault(&retried).filter(|_| reachable.is_ok()) {
            tracing::warn!(%fault, "messages wait in memory for their next attempt");
        }
        for (Move { verdict, detail: due, .. }, receipt) in retries.into_iter().zip(retried) {
            match receipt {
                Ok(()) => desk.finish(verdict.tag),
                Err(_) if reachable.is_ok() => desk.take_back(verdict.tag, Some(due)),
                Err(_) => pending.push(verdict),
            }
        }
        let alarm = first_fault(&buried).filter(|_| reachable.is_ok()).map(|fault| self.raise_alarm(fault));
        for (Move { verdict, record, detail: reason }, receipt) in deaths.into_iter().zip(buried) {
            match (receipt, alarm.clone()) {
                (Ok(()), _) => desk.finish(verdict.tag),
                (Err(_), Some(_alarm)) => {
                    desk.strand(verdict.tag, Stranded { record, reason, history: verdict.history, _alarm });
                }
                (Err(_), None) => pending.push(verdict),
            }
        }
        if pending.is_empty() {
            return Ok(());
        }
        self.verdicts.put_back(pending);
        reachable
    }

    /// Offers the dead-letter topic again what it has refused.
    pub(super) async fn copy_stranded(&self, queue: &SharedQueue) {
        let letters: Vec<_> = (self.desk.lock().lanes.iter())
            .flat_map(|(place, lane)| lane.stranded().map(|letter| (*place, letter.clone())))
            .collect();
        if letters.is_empty() || self.cluster.check().is_err() {
            return;
        }
        let receipts = self.store(&queue.dead, &letters, |(_, letter)| {
            copies::dead(&letter.record, &queue.names, &letter.reason, letter.history)
        });
        let receipts = receipts.await;
        let mut desk = self.desk.lock();
        for ((place, letter), _) in letters.iter().zip(receipts).filter(|(_, receipt)| receipt.is_ok()) {
            desk.lanes.entry(*place).and_modify(|lane| lane.finish_stranded(letter));
        }
        self.progress.notify_one();
        self.work.notify_one();
    }

    async fn store<'a, T: Sync>(
        &self,
        to: &Log,
        messages: &'a [T],
        copy: impl Fn(&'a T) -> Draft<'a> + Sync + 'a,
    ) -> Vec<Receipt> {
        if messages.is_empty() {
            return Vec::new();
        }
        self.cluster.copier.send(&to.name, messages.len(), &move |index| Ok(copy(&messages[index]))).await
    }

    fn raise_alarm(&self, refusal: &Fault) -> Arc<Fault> {
        let (group, why) = (&self.plan.group, refusal.error().message());
        let fault = Fault::transient(format!(
            "Kafka group {group} cannot commit past a dead letter until its topic takes the copy: {why}"
        ));
        tracing::warn!(%fault, "a dead letter stays in its queue, and its copy is repeated");
        self.cluster.clients.health.raise(fault)
    }
}

fn first_fault(receipts: &[Receipt]) -> Option<&Fault> {
    receipts.iter().find_map(|receipt| receipt.as_ref().err())
}
