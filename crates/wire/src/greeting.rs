//! The server's side of SASL: PLAIN (RFC 4616) and GSSAPI (RFC 4752). The caller judges what it is told.

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connection::{SASL_BAD, SASL_COMPLETE, SASL_OK, SASL_START};
use crate::{Connection, Error, Protection, Result, SecurityContext};

/// What a client begins with.
pub enum Greeting {
    /// A call, or nothing.
    None,
    Password {
        user: String,
        password: String,
    },
    Ticket(Bytes),
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// Unless it is [`Greeting::None`], the client waits for [`Self::welcome`] or [`Self::refuse`].
    pub async fn greeting(&mut self) -> Result<Greeting> {
        if !self.begins_with_sasl().await? {
            return Ok(Greeting::None);
        }
        let greeting = self.read_greeting().await;
        if let Err(Error::Sasl(reason)) = &greeting {
            self.refuse(reason).await?;
        }
        greeting
    }

    async fn read_greeting(&mut self) -> Result<Greeting> {
        match &self.take_handshake(&[SASL_START]).await?.1[..] {
            b"GSSAPI" => Ok(Greeting::Ticket(self.take_response().await?)),
            b"PLAIN" => {
                let credentials = self.take_response().await?;
                let mut parts = credentials.splitn(3, |&byte| byte == 0).skip(1);
                match (parts.next().map(str::from_utf8), parts.next()) {
                    (Some(Ok(user)), Some(password)) => Ok(Greeting::Password {
                        user: user.to_owned(),
                        password: String::from_utf8_lossy(password).into_owned(),
                    }),
                    _ => Err(Error::Sasl("the credentials are malformed")),
                }
            }
            _ => Err(Error::Sasl("the supported mechanisms are PLAIN and GSSAPI")),
        }
    }

    /// Python clients mark their last message OK, and Java clients COMPLETE.
    async fn take_response(&mut self) -> Result<Bytes> {
        Ok(self.take_handshake(&[SASL_OK, SASL_COMPLETE]).await?.1)
    }

    /// What follows a ticket that `context` has accepted with this `proof` of the server's own name.
    /// No security layer is offered: TLS does that work.
    pub async fn finish_gssapi(
        &mut self,
        context: &mut dyn SecurityContext,
        proof: &[u8],
    ) -> Result<()> {
        if !proof.is_empty() {
            self.send_handshake(SASL_OK, proof).await?;
            self.take_response().await?;
        }
        let offer = [Protection::Authentication as u8, 0, 0, 0];
        self.send_handshake(SASL_OK, &context.wrap(&offer, false)?).await?;
        let choice = self.take_response().await?;
        match context.unwrap(&choice)?.0.first() == offer.first() {
            true => Ok(()),
            false => Err(Error::Sasl("the only quality of protection is 'auth'; use TLS for more")),
        }
    }

    pub async fn welcome(&mut self) -> Result<()> {
        self.send_handshake(SASL_COMPLETE, b"").await?;
        self.start_framing(None);
        Ok(())
    }

    pub async fn refuse(&mut self, reason: &str) -> Result<()> {
        self.send_handshake(SASL_BAD, reason.as_bytes()).await
    }
}
