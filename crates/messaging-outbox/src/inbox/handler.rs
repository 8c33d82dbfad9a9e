use futures::future::BoxFuture;
use messaging_core::HandlerError;

use crate::Database;

/// The transaction that a transactional handler is given. Run queries on `&mut **tx`.
pub type Tx<DB> = sqlx::Transaction<'static, DB>;

/// Something that handles an `Input` in a transaction: `async fn(Input, &mut Tx<DB>) -> Result<Reply, E>`, with or
/// without a context `C` as its third argument. `Form` only tells these apart, so a struct may choose any.
///
/// It is asked for as `for<'a> TxHandler<'a, …>`, because that is how a bound can say that the future is `Send` and
/// borrows the transaction.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transactional handler on `{DB}`",
    label = "not a transactional handler",
    note = "one is `async fn(M, &mut Tx<{DB}>) -> Result<M::Reply, E>`, and may take a `Context` as a third argument",
    note = "write it as a function, not a closure, and keep its future `Send`"
)]
pub trait TxHandler<'a, Input, Reply, DB: Database, C, Form>: Send + Sync + 'static {
    /// Handles `input`. The caller commits on success, and rolls back otherwise.
    fn handle(&'a self, input: Input, tx: &'a mut Tx<DB>, context: C) -> BoxFuture<'a, Result<Reply, HandlerError>>;
}

#[diagnostic::do_not_recommend]
impl<'a, Input, Reply, DB, C, F, Fut, E> TxHandler<'a, Input, Reply, DB, C, (E,)> for F
where
    DB: Database,
    F: Fn(Input, &'a mut Tx<DB>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Reply, E>> + Send + 'a,
    E: Into<HandlerError>,
{
    fn handle(&'a self, input: Input, tx: &'a mut Tx<DB>, _: C) -> BoxFuture<'a, Result<Reply, HandlerError>> {
        let work = self(input, tx);
        Box::pin(async move { work.await.map_err(Into::into) })
    }
}

#[diagnostic::do_not_recommend]
impl<'a, Input, Reply, DB, C, F, Fut, E> TxHandler<'a, Input, Reply, DB, C, (E, C)> for F
where
    DB: Database,
    F: Fn(Input, &'a mut Tx<DB>, C) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Reply, E>> + Send + 'a,
    E: Into<HandlerError>,
{
    fn handle(&'a self, input: Input, tx: &'a mut Tx<DB>, context: C) -> BoxFuture<'a, Result<Reply, HandlerError>> {
        let work = self(input, tx, context);
        Box::pin(async move { work.await.map_err(Into::into) })
    }
}
