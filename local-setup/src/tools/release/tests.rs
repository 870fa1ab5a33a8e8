use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, routing::get};
use tempfile::{TempDir, tempdir};

use super::*;

/// A release host on loopback with one archive, whose program prints `hello`.
struct Maker {
    release: Release,
    downloads: Arc<AtomicUsize>,
    cache: TempDir,
}

impl Maker {
    /// The first `spoilt` downloads are cut off halfway.
    async fn start(checksums: impl Fn(&[u8]) -> String, spoilt: usize) -> Self {
        let source = tempdir().unwrap();
        fs::write(source.path().join("tool"), "#!/bin/sh\necho hello\n").unwrap();
        fs::set_permissions(source.path().join("tool"), Permissions::from_mode(0o755)).unwrap();
        let tar = Command::new("tar").args(["-czf", "-", "tool"]).current_dir(&source).output();
        let archive = tar.unwrap().stdout;

        let list = checksums(&archive);
        let downloads = Arc::new(AtomicUsize::new(0));
        let count = downloads.clone();
        let serve_archive = async move || {
            let whole = count.fetch_add(1, Ordering::SeqCst) >= spoilt;
            archive[..if whole { archive.len() } else { archive.len() / 2 }].to_vec()
        };
        let router = Router::new().route("/sums", get(list)).route("/tool.tar.gz", get(serve_archive));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());

        let (url, checksums) = (format!("{base}/tool.tar.gz"), format!("{base}/sums"));
        let release = Release { url, checksums, member: Some("tool".into()) };
        Self { release, downloads, cache: tempdir().unwrap() }
    }

    async fn fetch_and_run(&self) -> Result<String> {
        run(Command::new(self.release.fetch(self.cache.path()).await?), "").await
    }
}

fn sha256sum(archive: &[u8]) -> String {
    let (other, ours) = ("0".repeat(64), HEXLOWER.encode(digest::digest(&SHA256, archive).as_ref()));
    format!("{other}  other-tool.tar.gz\n{ours}  tool.tar.gz\n{other}  tool.tar.gz.sbom\n")
}

fn envtest_yaml(archive: &[u8]) -> String {
    let (other, ours) = ("0".repeat(128), HEXLOWER.encode(digest::digest(&SHA512, archive).as_ref()));
    let entry =
        |name, hash| format!("    {name}:\n      hash: {hash}\n      selfLink: http://localhost/{name}\n");
    format!("releases:\n  v1.0.0:\n{}{}", entry("other.tar.gz", other), entry("tool.tar.gz", ours))
}

#[tokio::test]
async fn racing_fetches_download_once() {
    let maker = Maker::start(sha256sum, 0).await;

    let outputs = futures::future::try_join_all((0..4).map(|_| maker.fetch_and_run())).await.unwrap();

    assert_eq!(outputs, ["hello\n"; 4]);
    assert_eq!(maker.downloads.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn a_spoilt_download_is_refused_and_the_next_fetch_starts_over() {
    let maker = Maker::start(envtest_yaml, 1).await;

    let error = maker.fetch_and_run().await.unwrap_err().to_string();

    assert!(error.contains("not the published"), "{error}");
    assert_eq!(maker.fetch_and_run().await.unwrap(), "hello\n");
}

#[tokio::test]
async fn a_file_without_a_published_checksum_is_not_downloaded() {
    let maker = Maker::start(|_| format!("{}  other.tar.gz\n", "0".repeat(64)), 0).await;

    let error = maker.fetch_and_run().await.unwrap_err().to_string();

    assert!(error.contains("no checksum for tool.tar.gz"), "{error}");
    assert_eq!(maker.downloads.load(Ordering::SeqCst), 0);
}

#[test]
fn each_makers_format_is_read() {
    let (sha256, sha512) = ("ab".repeat(32), "cd".repeat(64));
    for (makers, list, digest) in [
        ("Helm, kind, and those that use GoReleaser", format!("{sha256}  tool\n"), &sha256),
        ("buildx", format!("{sha256} *tool\n"), &sha256),
        ("cargo-deny", sha256.clone(), &sha256),
        ("envtest", format!("releases:\n  v1:\n    tool:\n      hash: {sha512}\n"), &sha512),
    ] {
        assert_eq!(checksum_of("tool", &list), Some(digest.as_str()), "{makers}");
    }
}
