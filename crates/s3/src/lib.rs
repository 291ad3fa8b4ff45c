//! `s3://` paths for the data crate, which itself has no network code.

mod object;
mod select;
mod write;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use oarlock_data::{Object, Store};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use self::object::S3Object;
use self::select::Selection;

const RETRIES: usize = 6;

/// Takes its endpoint, region and credentials from the `AWS_*` variables. It starts nothing until
/// it is used, and must not be called from async code.
pub struct S3 {
    timeout: Duration,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
}

struct Bucket {
    store: AmazonS3,
    runtime: Driver,
    timeout: Duration,
}

/// A runtime that may be dropped anywhere: a bucket's last owner can be a network task, where
/// dropping a plain one panics.
struct Driver(Option<Runtime>);

impl Driver {
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only dropping takes the runtime").block_on(future)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl S3 {
    /// `timeout` is how long the server may be silent.
    pub fn new(timeout: Duration) -> S3 {
        S3 { timeout, buckets: Mutex::default() }
    }

    /// The bucket of `url`, and the rest of it as a key.
    fn locate<'a>(&self, url: &'a str) -> io::Result<(Arc<Bucket>, &'a str)> {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty()
            || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        {
            return Err(mistake("that is not a bucket's name; write s3://BUCKET/KEY"));
        }
        let mut buckets = self.buckets.lock();
        if !buckets.contains_key(name) {
            buckets.insert(name.to_owned(), Arc::new(Bucket::open(name, self.timeout)?));
        }
        Ok((buckets[name].clone(), key))
    }
}

impl Store for S3 {
    fn list(&self, pattern: &str) -> io::Result<Vec<String>> {
        let (bucket, key) = self.locate(pattern)?;
        let selection = Selection::new(key).map_err(mistake)?;
        // A single object needs no permission to list.
        if selection.may_be_one_object() {
            let path = parse(key)?;
            match bucket.wait(bucket.store.head(&path))? {
                Ok(_) => return Ok(vec![pattern.to_owned()]),
                // Without an object there, a policy for one prefix may deny rather than find none.
                Err(
                    object_store::Error::NotFound { .. }
                    | object_store::Error::PermissionDenied { .. },
                ) => {}
                Err(error) => return Err(failure(error)),
            }
        }
        let root = pattern[..pattern.len() - key.len()].trim_end_matches('/');
        let (mut objects, mut files) =
            (bucket.store.list(Some(&parse(selection.folder)?)), Vec::new());
        while let Some(object) = bucket.wait(objects.try_next())?.map_err(failure)? {
            // Consoles and Hadoop mark folders with empty objects.
            if object.size > 0 && selection.takes(object.location.as_ref()) {
                files.push(format!("{root}/{}", object.location));
            }
        }
        Ok(files)
    }

    fn open(&self, file: &str) -> io::Result<Arc<dyn Object>> {
        let (bucket, key) = self.locate(file)?;
        Ok(Arc::new(S3Object::open(bucket, parse(key)?)?))
    }
}

impl Bucket {
    fn open(name: &str, timeout: Duration) -> io::Result<Bucket> {
        // An error means that the program has chosen a provider already.
        #[allow(deprecated, reason = "it lacks only post-quantum algorithms")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let builder = AmazonS3Builder::from_env();
        if !names_credentials(&builder) {
            return Err(mistake(
                "no S3 credentials are set; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_SKIP_SIGNATURE=true for a public bucket, or AWS_METADATA_ENDPOINT to use an \
                 instance's role",
            ));
        }
        let setting = |key| builder.get_config_value(&key);
        // The client would panic on putting these into a header or a host name.
        for key in
            [AmazonS3ConfigKey::AccessKeyId, AmazonS3ConfigKey::Token, AmazonS3ConfigKey::Region]
        {
            if setting(key).is_some_and(|value| !value.bytes().all(|byte| byte.is_ascii_graphic()))
            {
                let variable = key.as_ref().to_uppercase();
                return Err(mistake(format!(
                    "{variable} holds a space, a line break or other text that is not ASCII"
                )));
            }
        }
        let endpoint =
            setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint));
        // Whoever writes `http://` has chosen it.
        let is_plain = endpoint.as_deref().map_or(Ok(false), is_plain_http)?;
        let client = AmazonS3ConfigKey::Client;
        let builder = builder
            .with_bucket_name(name)
            .with_allow_http(is_plain)
            // A large range takes as long as it takes; `wait` bounds each silence.
            .with_config(client(ClientConfigKey::Timeout), "7days")
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let runtime = Driver(Some(runtime));
        Ok(Bucket { store: builder.build().map_err(mistake)?, runtime, timeout })
    }

    fn wait<T>(&self, answer: impl Future<Output = T>) -> io::Result<T> {
        let answer = async { tokio::time::timeout(self.timeout, answer).await };
        self.runtime.block_on(answer).map_err(|_| {
            io::Error::other(format!(
                "the S3 server was silent for {} s (`data.timeout_seconds` allows more)",
                self.timeout.as_secs_f64()
            ))
        })
    }
}

/// With none, the client would try the cloud's metadata address, and on most machines hang there.
fn names_credentials(builder: &AmazonS3Builder) -> bool {
    use AmazonS3ConfigKey::*;
    let value = |key: &_| builder.get_config_value(key);
    let sources: [&[AmazonS3ConfigKey]; 5] = [
        &[AccessKeyId, SecretAccessKey],
        &[WebIdentityTokenFile, RoleArn],
        &[ContainerCredentialsRelativeUri],
        &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
        &[MetadataEndpoint],
    ];
    value(&SkipSignature).is_some_and(|skip| skip.eq_ignore_ascii_case("true") || skip == "1")
        || sources.iter().any(|keys| keys.iter().all(|key| value(key).is_some()))
}

fn is_plain_http(endpoint: &str) -> io::Result<bool> {
    match reqwest::Url::parse(endpoint).as_ref().map(reqwest::Url::scheme) {
        Ok(scheme @ ("http" | "https")) if !endpoint.contains(char::is_whitespace) => {
            Ok(scheme == "http")
        }
        _ => {
            Err(mistake(format!("AWS_ENDPOINT_URL is `{endpoint}`; write it as https://HOST:PORT")))
        }
    }
}

fn parse(key: &str) -> io::Result<Path> {
    Path::parse(key).map_err(mistake)
}

/// The data crate reports this kind as a mistake in the job or its environment.
fn mistake(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem.to_string())
}

fn failure(error: object_store::Error) -> io::Error {
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let (mut message, cause) = (error.to_string(), cause.to_string());
    if !message.contains(&cause) {
        message = format!("{message} ({cause})");
    }
    io::Error::other(format!(
        "{message}; check the bucket, the credentials, AWS_REGION and AWS_ENDPOINT_URL"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_source_of_credentials_is_none() {
        let named = |settings: &[(AmazonS3ConfigKey, &str)]| {
            let with = |builder: AmazonS3Builder, &(key, value)| builder.with_config(key, value);
            names_credentials(&settings.iter().fold(AmazonS3Builder::new(), with))
        };
        use AmazonS3ConfigKey::*;
        assert!(!named(&[]) && !named(&[(AccessKeyId, "a"), (RoleArn, "b")]));
        assert!(!named(&[(SkipSignature, "false")]));
        assert!(named(&[(AccessKeyId, "a"), (SecretAccessKey, "b")]));
        assert!(named(&[(SkipSignature, "true")]));
    }

    #[test]
    fn a_bucket_s_runtime_can_be_dropped_in_async_code() {
        let driver = || Driver(tokio::runtime::Builder::new_current_thread().build().ok());
        let inner = driver();
        let dropping = std::thread::spawn(move || driver().block_on(async { drop(inner) }));
        assert!(dropping.join().is_ok());
    }
}
