use parking_lot::Mutex;
use tiderace_common::ErrorKind as Kind;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::*;

const S3_KEYS: &str = "access-key=my-id&secret-access-key=hunter2&session-token=hunter2token";

impl Bucket {
    pub(crate) fn with_parts(self) -> Self {
        Self { creates_in_parts: true, ..self }
    }
}

/// Gives each request, by its line and headers in lower case, the status and the body that `answer` chooses.
struct Server {
    endpoint: String,
    requests: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Server {
    async fn start(answer: fn(&str) -> (u16, String)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("endpoint=http://{}", listener.local_addr().unwrap());
        let (requests, mut task) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        let seen = requests.clone();
        task.spawn(async move {
            loop {
                let (mut socket, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                let head = head.to_lowercase();
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await.unwrap();
                let (status, body) = answer(&head);
                seen.lock().push(head);
                let headers = format!("etag: \"1\"\r\nconnection: close\r\ncontent-length: {}", body.len());
                socket.write_all(format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").as_bytes()).await.unwrap();
            }
        });
        Self { endpoint, requests, _task: task }
    }

    async fn open(&self, uri: &str) -> Result<Bucket> {
        BucketConfig::parse(&format!("{uri}&{}", self.endpoint))?.open().await
    }
}

fn s3(request: &str) -> (u16, String) {
    match request.split_once(' ').unwrap() {
        ("get" | "head", _) => (404, String::new()),
        ("post", rest) if rest.contains("?uploads") => (200, "<R><UploadId>7</UploadId></R>".into()),
        ("post", _) => (200, "<R><ETag>1</ETag></R>".into()),
        _ => (200, String::new()),
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_without_its_value() {
    for (uri, name) in [
        ("file://relative/path", "three slashes"),
        ("s3:///prefix", "bucket"),
        ("s3://b/a/%01", "prefix"),
        ("hdfs://b/p", "hdfs"),
        ("s3://b/?profile=hunter2", "profile"),
        ("s3://b/?External_ID=hunter2", "external-id"),
        ("s3://b/?secret-access-key=hunter2", "access-key"),
        ("s3://b/?access-key=a&secret-access-key=hunter2%0A", "secret-access-key"),
        ("s3://b/?sse=rot13", "sse"),
        ("s3://b/?sse-kms-key-id=hunter2", "sse-kms-key-id"),
        ("s3://b/?region=a/b", "region"),
        ("s3://b/?endpoint=localhost:9000", "endpoint"),
        ("s3://b/?endpoint=http://me:hunter2%40localhost", "endpoint"),
        ("gs://b/?predefined-acl=open", "predefined-acl"),
        ("azure://b/?encryption-scope=s", "encryption-scope"),
        ("azure://b/?account-key=hunter2!", "account-key"),
        ("azure://b/?encryption-key=hunter2", "encryption-key"),
        ("azure://b/?sas-token=sv=1&sp=rw&sig=hunter2", "percent-encode sas-token"),
    ] {
        let error = BucketConfig::parse(uri).map(drop).unwrap_err();
        let text = error.to_string();
        assert!(error.kind() == Kind::Invalid && text.contains(name) && !text.contains("hunter2"), "{uri}: {text}");
    }
}

#[test]
fn name_tells_places_apart_whatever_the_credentials() {
    for (uri, name) in [
        ("file:///a%20b/c/?flush-interval=1s", "file:///a b/c"),
        ("gs://b//p/?credentials-file=/k", "gcs://b/p"),
        ("s3://b/p?endpoint=http://localhost:1/&access-key=a&secret-access-key=b", "s3://b/p at http://localhost:1"),
        ("azblob://b/p?account-name=me&account-key=a+b/", "azure://b/p at me"),
    ] {
        assert_eq!(BucketConfig::parse(uri).unwrap().name(), name);
    }
}

#[test]
#[cfg(feature = "kafka")]
fn location_is_a_plain_uri() {
    for (uri, location) in [
        ("s3://b/p/?endpoint=http://localhost:1&access-key=a&secret-access-key=b", "s3://b/p/k"),
        ("azblob://b?account-name=me", "azure://b/k"),
    ] {
        assert_eq!(BucketConfig::parse(uri).unwrap().location("k"), location);
    }
}

#[tokio::test]
async fn malformed_credentials_file_is_not_quoted() {
    let (server, file) = (Server::start(s3).await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, r#""{\"private_key\": \"hunter2\"}""#).unwrap();
    let opened = server.open(&format!("gcs://b/p?credentials-file={}", file.path().display())).await;
    let text = opened.map(drop).unwrap_err().to_string();
    assert!(text.contains("unexpected JSON at line 1") && !text.contains("hunter2"), "{text}");
}

#[tokio::test]
async fn s3_gets_its_parameters_and_a_condition_on_every_new_object() {
    let server = Server::start(s3).await;
    let options = "region=r-1&storage-class=COLD&acl=private&sse=aws:kms&sse-kms-key-id=k+1";
    let bucket = server.open(&format!("s3://b/p?{S3_KEYS}&{options}")).await.unwrap();
    assert!(bucket.create("a b", &"small".into(), 2).await.unwrap());
    assert!(bucket.create("large", &vec![0; PART_BYTES + 1].into(), 2).await.unwrap());
    let requests = server.requests.lock();
    let [_probe, put, begin, _, _, complete] = &requests[..] else { panic!("{requests:?}") };
    for header in ["x-amz-storage-class: cold", "x-amz-acl: private", "key-id: k+1", "/r-1/s3/", ";x-amz-acl;"] {
        assert!(put.contains(header) && begin.contains(header), "{header}: {put} {begin}");
    }
    assert!(put.starts_with("put /b/p/a%20b ") && complete.starts_with("post /b/p/large?uploadid=7 "));
    assert!(put.contains("if-none-match: *") && complete.contains("if-none-match: *"));
}

#[tokio::test]
async fn role_is_assumed_once_and_signs_in_place_of_the_keys() {
    let server = Server::start(|request| match request.starts_with("post / ") {
        true => (200, "<AccessKeyId>lent</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t<".into()),
        false => s3(request),
    })
    .await;
    let bucket =
        server.open(&format!("s3://b/p?{S3_KEYS}&role-arn=arn:aws:iam::1:role/r&external-id=x1")).await.unwrap();
    bucket.put("a", Vec::new()).await.unwrap();
    let requests = server.requests.lock();
    let [assume, _probe, put] = &requests[..] else { panic!("{requests:?}") };
    assert!(assume.contains("credential=my-id/") && assume.contains("/us-east-1/sts/"), "{assume}");
    assert!(put.contains("credential=lent/") && put.contains("x-amz-security-token: t\r\n"), "{put}");
}

#[tokio::test]
async fn server_without_conditional_writes_is_asked_first() {
    let server = Server::start(|it| if it.contains("if-none-match") { (501, String::new()) } else { s3(it) }).await;
    let bucket = server.open(&format!("s3://b/p?{S3_KEYS}")).await.unwrap();
    assert!(bucket.create("a", &"1".into(), 1).await.unwrap() && bucket.create("b", &"2".into(), 1).await.unwrap());
    let methods: Vec<_> = server.requests.lock().iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(methods, ["get", "put", "head", "put", "head", "put"]);
}

#[tokio::test]
async fn refusal_at_the_start_is_final_and_shows_no_secret_that_the_server_quotes() {
    let server = Server::start(|request| match request {
        _ if request.contains("/missing/") => (404, "<Error><Code>NoSuchBucket</Code></Error>".into()),
        _ if request.contains("/busy/") => (503, format!("busy {request}")),
        _ => (403, format!("<Error><Code>AccessDenied</Code><Request>{request}</Request></Error>")),
    })
    .await;
    let sas = "account-name=me&sas-token=sv%3D1%26sig%3Dhunter2";
    for (uri, kind, cause) in [
        (format!("s3://missing/p?{S3_KEYS}"), Kind::Invalid, "NoSuchBucket"),
        (format!("s3://private/p?{S3_KEYS}"), Kind::Invalid, "AccessDenied"),
        (format!("s3://b/p?{S3_KEYS}&role-arn=r1"), Kind::Invalid, "cannot assume r1"),
        (format!("s3://busy/p?{S3_KEYS}"), Kind::Unavailable, "503"),
        (format!("azure://busy/p?{sas}"), Kind::Unavailable, "503"),
    ] {
        let error = server.open(&uri).await.map(drop).unwrap_err();
        let text = error.to_string();
        assert!(error.kind() == kind && text.contains(cause) && !text.contains("hunter2"), "{text}");
    }
}

#[tokio::test]
async fn directory_keeps_the_first_file_of_a_name_and_loses_what_a_deletion_leaves_empty() {
    let root = tempfile::tempdir().unwrap();
    let bucket = BucketConfig::parse(&format!("file://{}", root.path().display())).unwrap().open().await.unwrap();
    assert!(bucket.create("a/b/c/f", &"1".into(), 1).await.unwrap());
    assert!(!bucket.create("a/b/c/f", &"2".into(), 1).await.unwrap());
    assert_eq!(bucket.get("a/b/c/f").await.unwrap().unwrap(), b"1");
    assert_eq!(bucket.put("a/../../f", Vec::new()).await.unwrap_err().kind(), Kind::Invalid);
    bucket.put("a/g", Vec::new()).await.unwrap();
    bucket.delete_all("a/b/c").await.unwrap();
    assert!(!root.path().join("a/b").exists() && bucket.exists("a/g").await.unwrap());
}
