use tiderace_common::ErrorKind;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

/// A client of a server that gives these answers in turn, and the requests so far. Status 0 hangs up.
async fn scripted(answers: &'static [(u16, &'static str)]) -> (Client, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://me:s3%2Fcret@{}/base//", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    tokio::spawn(async move {
        for (status, answer) in answers {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            socket.read_exact(&mut body).await.unwrap();
            seen.lock().push(head + str::from_utf8(&body).unwrap());
            if *status != 0 {
                let response = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{answer}");
                socket.write_all(response.as_bytes()).await.unwrap();
            }
        }
    });
    (Client::new(Address::parse(&url).unwrap()).unwrap(), requests)
}

#[tokio::test]
async fn each_distinct_schema_is_registered_once_under_its_escaped_subject() {
    let (client, requests) = scripted(&[(200, r#"{"id":7}"#), (200, r#"{"id":8}"#)]).await;
    let register = |schema| client.register("../a b?%-key", schema);
    assert_eq!(tokio::join!(register(r#""int""#), register(r#""int""#)), (Ok(7), Ok(7)));
    assert_eq!((register(r#""long""#).await, register(r#""int""#).await), (Ok(8), Ok(7)));
    let request = &requests.lock()[0];
    assert!(request.starts_with("POST /base/subjects/..%2Fa%20b%3F%25-key/versions "), "{request}");
    assert!(request.contains("authorization: Basic bWU6czMvY3JldA==\r\n"), "{request}");
    assert!(request.ends_with(r#"{"schema":"\"int\""}"#), "{request}");
}

#[tokio::test]
async fn brief_faults_are_retried() {
    let (client, _) = scripted(&[(0, ""), (503, ""), (200, "{}"), (429, ""), (200, r#"{"id":1}"#)]).await;
    assert_eq!((client.check().await, client.register("s", "x").await), (Ok(()), Ok(1)));
}

#[tokio::test]
async fn refusals_are_final_and_name_the_subject_but_no_password() {
    let answers = &[(409, r#"{"message":"field v"}"#), (401, ""), (200, r#"{"id":-1}"#), (200, "<html>")];
    let (client, requests) = scripted(answers).await;
    for reason in ["incompatible with an earlier one", "401 Unauthorized", "no schema id"] {
        let error = client.register("t-value", "x").await.unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(text.contains(reason) && text.contains("subject \"t-value\"") && !text.contains("cret"), "{text}");
    }
    assert!(client.check().await.unwrap_err().to_string().contains("its root is not"));
    assert_eq!(requests.lock().len(), answers.len());
}

#[tokio::test(start_paused = true)]
async fn silent_registry_is_unavailable_after_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address::parse(&format!("http://me:secret@{}", listener.local_addr().unwrap())).unwrap();
    let error = Client::new(address).unwrap().check().await.unwrap_err();
    assert!(error.is_retryable() && !error.to_string().contains("secret"), "{error}");
}

#[tokio::test]
async fn cache_is_bounded() {
    let (client, _) = scripted(&[]).await;
    let schema = "x".repeat(CACHE_BYTES / 4);
    (0..9).for_each(|subject| drop(client.cached(&subject.to_string(), &schema)));
    assert!(client.cache.lock().ids.len() <= 5);
}

#[test]
fn malformed_url_is_not_quoted() {
    for url in ["me:secret@host", "ftp://me:secret@host", "http://me:12/secret@host", "http://host/?token=secret"] {
        let error = Address::parse(url).err().unwrap().to_string();
        assert!(!error.contains("secret"), "{error}");
    }
}
