//! `cli-bridge files`: lists, downloads and uploads the files in a session's directory.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use reqwest::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::daemon::{Common, Daemon, parse_path_segment};
use super::ids;
use super::replies::List;
use super::transfer::{Download, read_input};
use crate::cli::exit::Exit;
use crate::cli::output::{self, ago, escaped, or_dash};
use crate::model::Timestamp;
use crate::workdirs::MAX_UPLOAD_MIB;

#[derive(Subcommand)]
pub enum Action {
    /// List a session's directory, or one inside it
    List {
        #[command(flatten)]
        place: Place,
        /// Inside the session's directory
        #[arg(default_value = ".", value_parser = parse_path)]
        path: String,
        /// Go on from where an earlier list ended
        #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
        after: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Print a file, or save it
    Get {
        #[command(flatten)]
        place: Place,
        /// Inside the session's directory
        #[arg(value_parser = parse_path)]
        path: String,
        /// Save it as this file, which is replaced once the copy is whole
        #[arg(long, short, value_name = "FILE", required_if_eq("json", "true"))]
        output: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Copy a file into a session's directory
    Put {
        #[command(flatten)]
        place: Place,
        /// A file, or - for standard input
        file: PathBuf,
        /// Inside the session's directory [default: the file's own name]
        #[arg(value_parser = parse_path, required_if_eq("file", "-"))]
        path: Option<String>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Place {
    /// The session's name, or its start
    #[arg(value_parser = parse_path_segment)]
    session: String,
    /// SESSION is a run's id, as for a run that has no named session. Its files can only be read
    #[arg(long, conflicts_with_all = ["harness", "key"])]
    run: bool,
    /// The session on this harness [default: the one that was used last]
    #[arg(long, value_name = "NAME")]
    harness: Option<String>,
    /// The session of this key [default: your own]
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    #[serde(rename = "type")]
    kind: String,
    size: Option<u64>,
    modified_at: Option<Timestamp>,
}

impl Place {
    async fn request(
        self,
        daemon: &Daemon,
        method: Method,
        path: &str,
        after: Option<String>,
    ) -> Result<RequestBuilder> {
        let (kind, id) = match self.run {
            true => ("runs", ids::run(daemon, &self.session).await?),
            false => ("sessions", ids::session(daemon, &self.session, self.key.clone()).await?),
        };
        let inside = path.split('/').filter(|name| !matches!(*name, "" | "."));
        let segments = Vec::from_iter(["v1", kind, &id, "files"].into_iter().chain(inside));
        Ok(daemon.request(
            method,
            &segments,
            &[("harness", self.harness), ("key", self.key), ("after", after)],
        ))
    }

    async fn open(self, daemon: &Daemon, path: &str, after: Option<String>) -> Result<Response> {
        daemon.check(daemon.send(self.request(daemon, Method::GET, path, after).await?).await?).await
    }
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::List { place, path, after, common } => list(place, &path, after, &common).await,
        Action::Get { place, path, output, common } => get(place, &path, output.as_deref(), &common).await,
        Action::Put { place, file, path, common } => put(place, &file, path, &common).await,
    }
}

async fn list(place: Place, path: &str, after: Option<String>, common: &Common) -> Result<()> {
    let daemon = Daemon::find(common)?;
    let response = place.open(&daemon, path, after).await?;
    if is_file(&response) {
        return Err(Exit::Refused.with(format!("{path} is a file; `cli-bridge files get` reads it")));
    }
    let listing = daemon.read::<List<Entry>>(response).await?;
    let row = |it: &Entry| {
        let size = it.size.filter(|_| it.kind == "file");
        [it.kind.clone(), or_dash(size), or_dash(it.modified_at.map(ago)), escaped(&it.path)]
    };
    listing.print(common.json, |list| {
        output::table(["TYPE", "BYTES", "CHANGED", "PATH"], list.data.iter().map(row))
    })?;
    if let List { has_more: true, last_id: Some(name), .. } = &listing.body {
        output::note(format_args!("there are more; add --after {name:?}"));
    }
    Ok(())
}

async fn get(place: Place, path: &str, file: Option<&Path>, common: &Common) -> Result<()> {
    let daemon = Daemon::find(common)?;
    let mut response = place.open(&daemon, path, None).await?;
    if !is_file(&response) {
        return Err(Exit::Refused.with(format!("{path} is a directory; `cli-bridge files list` reads it")));
    }
    if let Some(file) = file {
        return Download::to(file, 0o666)?.finish(&daemon, response, common.json).await;
    }
    if io::stdout().is_terminal() {
        let bytes = response.bytes().await.map_err(|error| daemon.connection_error(error))?;
        return Ok(output::model_text(&String::from_utf8_lossy(&bytes)).and_then(|()| output::end_line())?);
    }
    while let Some(piece) = response.chunk().await.map_err(|error| daemon.connection_error(error))? {
        io::stdout().write_all(&piece)?;
    }
    Ok(io::stdout().flush()?)
}

async fn put(place: Place, file: &Path, path: Option<String>, common: &Common) -> Result<()> {
    if place.run {
        return Err(Exit::Refused.with("only a session takes files, so --run cannot be used"));
    }
    let own_name = || file.file_name()?.to_str().map(String::from);
    let path = path.or_else(own_name).ok_or_else(|| Exit::Refused.with("give the file a PATH"))?;
    let (daemon, bytes) = (Daemon::find(common)?, read_input(file, MAX_UPLOAD_MIB.try_into()?)?);
    let length = bytes.len();
    let request = place.request(&daemon, Method::PUT, &path, None).await?;
    let reply = daemon
        .fetch::<IgnoredAny>(request.header(CONTENT_TYPE, "application/octet-stream").body(bytes))
        .await?;
    Ok(reply.print(common.json, |_| output::line(format!("wrote {length} bytes to {path}")))?)
}

/// A listing is JSON, and so may a file be.
fn is_file(response: &Response) -> bool {
    response.headers().contains_key(CONTENT_DISPOSITION)
}

/// A URL would drop a `..`, and then name another file.
fn parse_path(text: &str) -> Result<String> {
    let is_inside = !text.starts_with('/') && text.split('/').all(|name| name != "..");
    ensure!(is_inside, "it must be a relative path that stays inside the session's directory");
    Ok(text.into())
}
