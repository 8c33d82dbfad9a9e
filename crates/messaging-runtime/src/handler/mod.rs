//! From a user's function to something that the driver can call.

mod batch;
mod forms;
mod registration;
mod route;

pub use batch::{BatchOutcome, batch};
pub use forms::IntoHandler;
pub use registration::Registration;
pub(crate) use registration::{Binding, Bound, Stateless};
pub(crate) use route::{Plan, Route, guarded, panic_text, stopped};
