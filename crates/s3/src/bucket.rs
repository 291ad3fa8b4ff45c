//! The client of one bucket, as the `AWS_*` variables describe it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::fault::mistake;
use crate::transport::Connector;

/// The process's id, as a forked child cannot use its parent's runtime; the name; the variables.
type Identity = (u32, String, Vec<(OsString, OsString)>);

/// Kept for good, so that requests share connections and credentials.
static BUCKETS: Mutex<BTreeMap<Identity, Arc<Bucket>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Bucket {
    pub store: AmazonS3,
    pub runtime: Runtime,
    /// For messages.
    pub server: String,
    pub opened: Instant,
    pub has_answered: Arc<AtomicBool>,
    pub warned_at: Mutex<Option<Instant>>,
}

impl Bucket {
    /// The bucket of `url`, and the rest of it as a key.
    pub fn locate(url: &str) -> io::Result<(Arc<Bucket>, Path)> {
        let (name, key) = split(url)?;
        let key = Path::parse(key).map_err(mistake)?;
        let variables =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"));
        let identity = (std::process::id(), name.to_owned(), variables.collect());
        let mut buckets = BUCKETS.lock();
        if let Some(bucket) = buckets.get(&identity) {
            return Ok((bucket.clone(), key));
        }
        let bucket = Arc::new(Bucket::open(name)?);
        buckets.insert(identity, bucket.clone());
        Ok((bucket, key))
    }

    fn open(name: &str) -> io::Result<Bucket> {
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
        let has_answered = Arc::new(AtomicBool::new(false));
        let builder = builder
            .with_bucket_name(name)
            .with_allow_http(is_plain)
            .with_http_connector(Connector { has_answered: has_answered.clone() })
            // The client would not repeat a POST or a conditional PUT that timed out, and it times
            // whole requests rather than silences. So `retry` does both jobs.
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "7days")
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        Ok(Bucket {
            store: builder.build().map_err(mistake)?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            server: endpoint.map_or("S3".into(), |endpoint| format!("the S3 server at {endpoint}")),
            opened: Instant::now(),
            has_answered,
            warned_at: Mutex::default(),
        })
    }
}

/// The bucket's name and the key.
pub fn split(url: &str) -> io::Result<(&str, &str)> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
    if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)) {
        return Err(mistake("that is not a bucket's name; write s3://BUCKET/KEY"));
    }
    Ok((name, key))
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
}
