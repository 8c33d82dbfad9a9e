//! The fixtures do what other crates' tests rely on.

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use test_servers::{Database, Need, Proxy, Server, Tests, eventually, mariadb, postgres};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const HOLD_A_SERVER: &str = "HOLD_A_SERVER";

fn main() -> io::Result<ExitCode> {
    if std::env::var_os(HOLD_A_SERVER).is_some() {
        let server = tokio::runtime::Runtime::new()?.block_on(postgres::server())?;
        println!("{} {}", server.site().port(), server.site().folder().display());
        return io::stdin().read_line(&mut String::new()).map(|_| ExitCode::SUCCESS);
    }
    Ok(Tests::new()
        .add("postgres_keeps_its_data", &postgres::need_private(), || async {
            keeps_its_data(postgres::server().await?, postgres::execute).await
        })
        .add("mariadb_keeps_its_data", &mariadb::need_private(), || async {
            keeps_its_data(mariadb::server().await?, mariadb::execute).await
        })
        .add("postgres_databases_are_apart", &postgres::need(), || databases_are_apart(postgres::database))
        .add("mariadb_databases_are_apart", &mariadb::need(), || databases_are_apart(mariadb::database))
        .add("a_killed_test_leaves_nothing", &postgres::need_private(), a_killed_test_leaves_nothing)
        .add("the_proxy_stalls_cuts_and_refuses", &Need::nothing(), the_proxy_stalls_cuts_and_refuses)
        .run())
}

async fn keeps_its_data(server: Server, execute: impl AsyncFn(&str, &str) -> io::Result<String>) -> io::Result<()> {
    execute(server.url(), "create table kept (n int); insert into kept values (7)").await?;
    server.kill().await?;
    assert!(!server.site().is_listening());
    server.restart().await?;
    server.stop().await?;
    assert!(!server.site().is_listening());
    server.restart().await?;
    assert_eq!(execute(server.url(), "select n from kept").await?, "7");
    let folder = server.site().folder().to_owned();
    drop(server);
    assert!(!folder.exists());
    Ok(())
}

async fn databases_are_apart(database: impl AsyncFn() -> io::Result<Database>) -> io::Result<()> {
    let (one, other) = (database().await?, database().await?);
    one.execute("create table mine (n int)").await?;
    assert_eq!(one.execute("select count(*) from mine").await?, "0");
    assert!(other.execute("select count(*) from mine").await.is_err());
    Ok(())
}

async fn a_killed_test_leaves_nothing() -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut test = command.env(HOLD_A_SERVER, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let line = test.stdout.take().and_then(|output| BufReader::new(output).lines().next()).transpose()?;
    let (port, folder) = line.as_deref().and_then(|line| line.split_once(' ')).ok_or(io::ErrorKind::InvalidData)?;
    assert!(Path::new(folder).exists());
    test.kill()?;
    test.wait()?;
    eventually("the folder is gone", async || !Path::new(folder).exists()).await?;
    assert!(TcpStream::connect(format!("127.0.0.1:{port}")).is_err());
    Ok(())
}

async fn the_proxy_stalls_cuts_and_refuses() -> io::Result<()> {
    let echo = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let proxy = Proxy::start(&format!("echo://{}", echo.local_addr()?)).await?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = echo.accept().await {
            let (mut from, mut to) = stream.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    let greet = async || {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", proxy.port())).await?;
        stream.write_u8(1).await?;
        stream.read_u8().await.map(|_| stream)
    };

    let mut first = greet().await?;
    proxy.stall_existing();
    greet().await?;
    first.write_u8(2).await?;
    assert!(timeout(Duration::from_millis(200), first.read_u8()).await.is_err());
    proxy.resume();
    assert_eq!(first.read_u8().await?, 2);
    proxy.refuse();
    assert!(first.read_u8().await.is_err());
    assert!(greet().await.is_err());
    proxy.resume();
    greet().await.map(drop)
}
