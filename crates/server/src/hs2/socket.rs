//! HiveServer2 on its binary port: a task for each connection, one call at a time.

use std::net::IpAddr;
use std::sync::Arc;

use nyala_wire::{Connection, Greeting};
use tokio::time::timeout;

use super::handles::Client;
use super::service::Service;
use crate::auth::{Gate, Login};
use crate::port::{MAX_GREETING_TIME, Outcome, Socket};

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub async fn converse(service: Arc<Service>, socket: Socket, address: IpAddr) -> Outcome {
    let (mut connection, gate) = (Connection::plain(socket), &service.gate);
    let greeted = log_in(gate, &mut connection, Login::nameless(address, "hs2"));
    let login = match gate.security.authenticates() {
        true => timeout(MAX_GREETING_TIME, greeted).await??,
        false => greeted.await?,
    };
    let client = Client::new(login, None);
    while let Some(call) = connection.receive().await? {
        let reply = tokio::select! {
            biased;
            reply = service.answer(&call, &client) => reply,
            // Nobody is left to take the reply, or the handle in it.
            () = connection.closed() => break,
        };
        connection.send(&reply).await?;
    }
    Ok(())
}

async fn log_in(
    gate: &Gate,
    connection: &mut Connection<Socket>,
    stranger: Login,
) -> Result<Login, Failure> {
    let outcome: Result<_, Failure> = match connection.greeting().await? {
        Greeting::None => {
            let login = gate.without_credentials(stranger);
            if let Err(refusal) = &login {
                connection.send(&nyala_wire::refusal_of_any_call(&refusal.to_string())).await?;
            }
            return Ok(login?);
        }
        Greeting::Password { user, password } => {
            gate.by_password(stranger, &user, &password).await.map_err(Into::into)
        }
        Greeting::Ticket(token) => match gate.by_ticket(stranger, token.into()).await {
            Ok((login, mut accepted)) => {
                let finished =
                    connection.finish_gssapi(&mut accepted.context, &accepted.proof).await;
                finished.map(|()| login).map_err(Into::into)
            }
            Err(refusal) => Err(refusal.into()),
        },
    };
    match &outcome {
        Ok(_) => connection.welcome().await?,
        Err(failure) => connection.refuse(&failure.to_string()).await?,
    }
    outcome
}
