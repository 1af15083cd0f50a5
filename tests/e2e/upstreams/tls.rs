use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::with_upstreams;
use crate::support::{installed, passes, test_tool};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_provider_is_reached_over_tls_only_with_a_trusted_certificate() {
    let (Some(python), Some(openssl)) = (installed("python/bin/python"), installed("bin/openssl")) else {
        return;
    };
    let dir = tempfile::tempdir().unwrap();
    let [own, other] = ["own.pem", "other.pem"].map(|name| {
        let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -keyout - \
                       -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        std::fs::write(dir.path().join(name), passes(Command::new(&openssl).args(request.split(' '))))
            .unwrap();
        dir.path().join(name)
    });
    let mut command = Command::new(python);
    let mut server = Server(
        command.arg("-B").arg(test_tool("tls_server.py")).arg(&own).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ask = |trusted| {
        let setup = with_upstreams(&format!("[providers.local]\nbase_url = 'https://127.0.0.1:{port}/v1'"));
        setup.env("SSL_CERT_FILE", trusted).start().chat("local/scripted", "hi").send()
    };
    assert_eq!(ask(own).answer(), "ok");
    assert!(ask(other).error(502, "upstream").contains("certificate"));
}
