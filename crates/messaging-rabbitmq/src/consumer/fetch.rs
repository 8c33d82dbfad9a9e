use std::sync::Arc;

use futures::future::try_join_all;
use messaging_ports::{Budget, Delivery};
use tokio::time::Instant;

use super::Consumer;
use super::state::State;
use super::tap::{Role, Tap};
use crate::call::Called;
use crate::feed::Feed;
use crate::layout::Home;

impl Consumer {
    pub(super) fn has_work(&self, state: &State) -> bool {
        let can_widen = |tap: &Tap| tap.feed.is_full() && tap.feed.window() < state.window.widest();
        state.fetches == 0
            || state.taps.values().any(|tap| tap.is_lending() && !tap.ready.is_empty() || tap.can_move())
            || self.home.as_ref().is_some_and(|home| {
                untapped(home, state).next().is_some()
                    || adjustable(home) && state.taps.get(&Role::Main).is_some_and(can_widen)
            })
    }

    pub(super) async fn fetch_from(&self, state: &mut State, mut budget: Budget) -> Called<Vec<Delivery>> {
        if let Some(home) = &self.home {
            self.hand_over_recalled(state).await?;
            self.look_after_held(state).await?;
            let missing: Vec<_> = untapped(home, state).collect();
            if !missing.is_empty() {
                state.taps.extend(try_join_all(missing.into_iter().map(|role| self.tap(home, role))).await?);
            }
            self.consult_notes(home, state.taps.values_mut().collect()).await;
        }
        let deliveries = self.lend(state, &mut budget).await?;
        if self.home.as_ref().is_some_and(adjustable) {
            adjust_window(state, budget, deliveries.is_empty()).await?;
        }
        Ok(deliveries)
    }

    async fn tap(&self, home: &Home, role: Role) -> Called<(Role, Tap)> {
        let lane = if let Role::Lane(lane) = role { Some(lane) } else { None };
        let mut feed = Feed::open(&self.session, home.queue_name(lane), &self.dock).await?;
        if lane.is_some() || !adjustable(home) {
            feed.subscribe(self.session.options().lane_prefetch).await?;
        }
        Ok((role, Tap::new(feed, self.verdicts.hold())))
    }

    /// Leaves in `budget` what is left of it.
    async fn lend(&self, state: &mut State, budget: &mut Budget) -> Called<Vec<Delivery>> {
        let mut roles: Vec<_> = state.taps.iter().filter(|(_, tap)| tap.is_lending()).map(|(role, _)| *role).collect();
        // The queues take turns to go first, so that a busy one does not starve the rest.
        let held = usize::from(roles.first() == Some(&Role::Held));
        let turn = state.fetches.checked_rem(roles.len() - held).unwrap_or_default();
        roles[held..].rotate_left(turn);
        state.fetches += 1;

        let mut deliveries = Vec::new();
        for role in roles {
            while budget.messages > 0 {
                let Some(tap) = state.taps.get_mut(&role) else { break };
                let Some(oldest) = tap.ready.front() else { break };
                let raw = oldest.content.read().await?;
                let Some(mut message) = tap.ready.pop_front().map(|message| message.map(|_| raw)) else { break };
                let body = self.session.decode(Arc::make_mut(&mut message.content), self.plain());
                let size = body.size();
                if size > budget.bytes && !deliveries.is_empty() {
                    tap.ready.push_front(message.map(|raw| self.dock.spool.keep(raw)));
                    budget.messages = 0;
                    break;
                }
                *budget = Budget { messages: budget.messages - 1, bytes: budget.bytes.saturating_sub(size) };
                message.keyed = body.envelope().is_some_and(|envelope| envelope.key().is_some());
                let (hold, history) = (tap.hold.clone(), message.history);
                if role == Role::Main {
                    state.window.saw(size);
                }
                deliveries.push(Delivery { body, lease: hold.lease(state.lend(role, message), history) });
            }
        }
        Ok(deliveries)
    }
}

/// An attached queue mixes keyed messages with the others, so its one subscription is left alone, like a lane's.
pub(super) fn adjustable(home: &Home) -> bool {
    home.lanes > 0
}

/// The queues that should be consumed and are not.
fn untapped<'a>(home: &Home, state: &'a State) -> impl Iterator<Item = Role> + use<'a> {
    let open = |role| state.inheritance.as_ref().is_none_or(|held| held.lets_through(role));
    let roles = home.slots().map(|lane| lane.map_or(Role::Main, Role::Lane));
    roles.filter(move |role| open(*role) && !state.taps.contains_key(role))
}

/// Only a full window is replaced: the broker would take back what is on its way, and count that as a delivery.
async fn adjust_window(state: &mut State, room: Budget, found_nothing: bool) -> Called<()> {
    let Some(Tap { feed, ready, .. }) = state.taps.get_mut(&Role::Main).filter(|tap| tap.feed.is_full()) else {
        return Ok(());
    };
    let (current, widest) = (feed.window(), state.window.widest());
    let outpaced = state.window.for_pace(Instant::now()) > 2 * current;
    let wants_more = ready.is_empty() && (found_nothing || room.messages > current || outpaced);
    if current > 2 * widest {
        feed.cancel().await?;
    } else if wants_more && current < widest {
        feed.subscribe(state.window.next(current, room, Instant::now())).await?;
    }
    Ok(())
}
