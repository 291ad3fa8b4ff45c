//! Makes a busy server's answers look like broken connections, as the client's errors do not give
//! their status.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub(crate) struct Connector {
    pub has_answered: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Transport {
    client: HttpClient,
    has_answered: Arc<AtomicBool>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Transport { client, has_answered: self.has_answered.clone() }))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.client.execute(request).await?;
        self.has_answered.store(true, Relaxed);
        let status = response.status();
        // 409 is S3's answer to conditional writes that overlap. 501 will not pass.
        if matches!(status.as_u16(), 408 | 409 | 429 | 500 | 502..=599) {
            let answer = io::Error::other(format!("the server answered {status}"));
            return Err(HttpError::new(HttpErrorKind::Unknown, answer));
        }
        Ok(response)
    }
}
