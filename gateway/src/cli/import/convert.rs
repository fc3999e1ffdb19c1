//! Turns one server's settings into ours. Each key is taken as it is used, so what is left was not carried over.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use serde_json::{Map, Value};

use super::hosts::{Entry, HostFile};
use super::references::{Place, Rewriter};
use super::secrets::{is_path, is_secret_header, is_secret_name};
use super::variables::Variables;
use crate::config::escape;

const TRANSPORTS: &[&str] = &["stdio", "local", "http", "streamable-http", "streamable_http", "streamablehttp", "sse"];
/// Headers that people set by hand, and that the gateway sets itself.
const OUR_HEADERS: &[&str] = &["accept", "content-type", "mcp-protocol-version"];

struct Converter<'a> {
    rewriter: Rewriter<'a>,
    theirs: Map<String, Value>,
    ours: Map<String, Value>,
    dropped: Vec<String>,
}

/// The server in our form, and what was not carried over. Fails if it could not work.
pub fn server(
    host: &HostFile,
    entry: &Entry,
    name: &str,
    variables: &mut Variables,
) -> Result<(Value, Vec<String>), String> {
    let theirs = entry.settings.as_object().ok_or("its settings are not an object")?.clone();
    let rewriter = Rewriter { host, entry, server: name, variables };
    let mut converter = Converter { rewriter, theirs, ours: Map::new(), dropped: Vec::new() };
    converter.convert()?;
    let Converter { theirs, ours, mut dropped, .. } = converter;
    let unused = theirs.iter().filter(|(_, value)| !is_empty(value) && **value != false);
    dropped.extend(unused.map(|(key, _)| format!("{key:?}{}", advice(key))));
    Ok((ours.into(), dropped))
}

impl Converter<'_> {
    fn convert(&mut self) -> Result<(), String> {
        let (disabled, enabled) = (self.take(&["disabled"]), self.take(&["enabled"]));
        if self.rewriter.entry.switched_off || disabled == true || enabled == false {
            return Err("it is switched off".to_owned());
        }
        if let Some(kind) = self.take_text(&["type", "transport"])?
            && !TRANSPORTS.contains(&kind.trim().to_ascii_lowercase().as_str())
        {
            return Err(format!("the transport {kind:?} is not supported"));
        }
        if let Some(url) = self.take_text(&["httpUrl", "url", "serverUrl"])? {
            self.http(url.trim())?;
        } else if let Some(command) = self.take_text(&["command"])? {
            self.stdio(command.trim())?;
        } else {
            return Err("it has neither a `command` nor a `url`".to_owned());
        }
        if let Some(description) = self.take_text(&["description"])? {
            self.set("description", escape(&description));
        }
        self.timeout("start_timeout", &[("startup_timeout_sec", 1.0), ("startup_timeout_ms", 0.001)]);
        self.timeout("call_timeout", &[("tool_timeout_sec", 1.0), ("timeout", 0.001)]);
        self.tools()
    }

    fn stdio(&mut self, command: &str) -> Result<(), String> {
        let mut words = command_words(command)?;
        words.extend(self.take_list(&["args"])?.unwrap_or_default());
        let workspace = self.rewriter.entry.workspace.as_deref();
        let is_in_workspace = |word: &String| {
            !word.is_empty()
                && Path::new(word).is_relative()
                && workspace.is_some_and(|folder| folder.join(word).exists())
        };
        let cwd = self.take_text(&["cwd"])?.or_else(|| words[1..].iter().any(is_in_workspace).then(|| ".".to_owned()));

        let mut program = self.rewriter.rewrite(&from_home(&words[0]), Place::of("command"))?;
        let cwd = cwd.map(|cwd| self.rewriter.rewrite(&from_home(&cwd), Place::of("cwd"))).transpose()?;
        let workspace = workspace.map(|folder| escape(&folder.to_string_lossy()));
        let cwd = cwd.map(|cwd| anchored(workspace.as_deref(), cwd));
        if program.contains(std::path::is_separator) {
            program = anchored(cwd.as_deref().or(workspace.as_deref()), program);
        }
        self.set("command", program);

        let args = words.iter().zip(&words[1..]).map(|(before, arg)| self.argument(before, arg));
        let args = args.collect::<Result<Vec<_>, _>>()?;
        self.set("args", args);
        self.set("cwd", cwd);
        // Google's credentials, among others, are given as the path of a file.
        let env =
            self.take_map("env", |name, value| is_secret_name(name) && !(is_path(value) && value.contains('.')))?;
        self.set("env", env);
        let inherited = self.take(&["env_vars"]);
        let names = inherited.as_array().into_iter().flatten().map(|item| item.get("name").unwrap_or(item).clone());
        self.set("inherit_env", names.collect::<Vec<_>>());
        Ok(())
    }

    /// The word `before` an argument may say what it is.
    fn argument(&mut self, before: &str, arg: &str) -> Result<String, String> {
        if let ("--header" | "-H", Some((name, value))) = (before, arg.split_once(':')) {
            let (start, value) = arg.split_at(arg.len() - value.trim_start().len());
            let place = Place { field: "args", name: Some(name), is_secret: is_secret_header(name) };
            return Ok(escape(start) + &self.rewriter.rewrite(value, place)?);
        }
        let is_flag = before.starts_with('-') && !before.contains(['=', ' ']);
        let is_secret = is_flag && is_secret_name(before) && !arg.starts_with("--");
        self.rewriter.rewrite(arg, Place { field: "args", name: is_secret.then_some(before), is_secret })
    }

    fn http(&mut self, url: &str) -> Result<(), String> {
        let mut headers = self.take_map("headers", |name, _| is_secret_header(name))?;
        headers.extend(self.take_map("http_headers", |name, _| is_secret_header(name))?);
        for (name, variable) in self.take(&["env_http_headers"]).as_object().into_iter().flatten() {
            let variable = variable.as_str().ok_or("`env_http_headers` must name variables")?;
            headers.insert(name.clone(), self.rewriter.variable(variable, Place::of("env_http_headers")).into());
        }
        let mut authorization = None;
        if let Some(variable) = self.take_text(&["bearer_token_env_var"])? {
            authorization =
                Some(format!("Bearer {}", self.rewriter.variable(&variable, Place::of("bearer_token_env_var"))));
        }
        if let Some(token) = self.take_text(&["bearer_token"])? {
            authorization = Some(format!("Bearer {}", self.rewriter.hide(&token, "token", Place::of("bearer_token"))));
        }
        let (url, login) = without_login(url);
        if let Some(login) = login {
            let encoded = base64::prelude::BASE64_STANDARD.encode(login);
            let place = Place { name: Some("USER:PASSWORD, in Base64"), ..Place::of("url") };
            authorization = Some(format!("Basic {}", self.rewriter.hide(&encoded, "login", place)));
        }
        if let Some(value) = authorization {
            headers.retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
            headers.insert("Authorization".to_owned(), value.into());
        }
        let url = self.rewriter.rewrite(&url, Place::of("url"))?;
        self.set("url", url);
        self.set("headers", headers);
        Ok(())
    }

    fn tools(&mut self) -> Result<(), String> {
        let allowed = self.take_list(&["includeTools", "enabled_tools"])?;
        let denied = self.take_list(&["excludeTools", "disabled_tools", "disabledTools"])?.unwrap_or_default();
        if allowed.is_some() || !denied.is_empty() {
            let allowed = allowed.unwrap_or_else(|| vec!["*".to_owned()]);
            // An empty list allows nothing, so unlike other empty values it is kept.
            let denied = denied.iter().filter(|_| !allowed.is_empty()).map(|name| format!("!{name}"));
            self.ours
                .insert("tools".to_owned(), allowed.iter().cloned().chain(denied).map(|name| escape(&name)).collect());
        }
        Ok(())
    }

    /// Each of `keys` comes with its unit in seconds. Below a second, another unit was meant.
    fn timeout(&mut self, setting: &str, keys: &[(&str, f64)]) {
        for (key, unit) in keys {
            let seconds =
                self.theirs.get(*key).and_then(|value| text(value)?.parse::<f64>().ok()).map(|count| count * unit);
            if let Some(time) =
                seconds.filter(|seconds| *seconds >= 1.0).and_then(|s| Duration::try_from_secs_f64(s.ceil()).ok())
            {
                self.theirs.shift_remove(*key);
                self.set(setting, format!("{}s", time.as_secs()));
            }
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if !is_empty(&value) {
            self.ours.insert(key.to_owned(), value);
        }
    }

    /// The first of `keys` that is present, or null.
    fn take(&mut self, keys: &[&str]) -> Value {
        let mut present = keys.iter().filter_map(|key| self.theirs.shift_remove(*key));
        present.find(|value| !value.is_null() && *value != "").unwrap_or_default()
    }

    fn take_text(&mut self, keys: &[&str]) -> Result<Option<String>, String> {
        match self.take(keys) {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(must_be(keys, "a string")),
        }
    }

    fn take_list(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>, String> {
        let value = self.take(keys);
        let items = value.as_array().and_then(|items| items.iter().map(text).collect());
        if items.is_none() && !value.is_null() { Err(must_be(keys, "a list of strings")) } else { Ok(items) }
    }

    fn take_map(&mut self, field: &str, is_secret: fn(&str, &str) -> bool) -> Result<Map<String, Value>, String> {
        let (value, mut map) = (self.take(&[field]), Map::new());
        let wrong = || must_be(&[field], "an object of strings");
        if value.is_null() {
            return Ok(map);
        }
        // To VS Code, null means unset.
        for (name, value) in value.as_object().ok_or_else(wrong)?.iter().filter(|(_, value)| !value.is_null()) {
            if field != "env" && OUR_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
                self.dropped.push(format!("the header {name:?}, which the gateway sets itself"));
                continue;
            }
            let value = text(value).ok_or_else(wrong)?;
            let place = Place { field, name: Some(name), is_secret: is_secret(name, &value) };
            map.insert(name.clone(), self.rewriter.rewrite(&value, place)?.into());
        }
        Ok(map)
    }
}

/// Cursor accepts a whole command line as the command. A path may have spaces in it, though.
fn command_words(command: &str) -> Result<Vec<String>, String> {
    let words: Vec<String> = command.split_whitespace().map(str::to_owned).collect();
    match words.first() {
        Some(first) if first.contains(['/', '\\']) && !Path::new(first).is_file() => Ok(vec![command.to_owned()]),
        Some(_) if !command.contains(['"', '\'']) => Ok(words),
        _ => Err("give only the program in `command`, and its arguments in `args`".to_owned()),
    }
}

fn from_home(path: &str) -> String {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
        _ => path.to_owned(),
    }
}

/// Hosts start relative paths from the project, and we from our own file.
fn anchored(base: Option<&str>, path: String) -> String {
    match base.filter(|_| !path.starts_with(['$', '/']) && path.get(1..2) != Some(":")) {
        Some(base) => Path::new(base).join(path).components().as_path().to_string_lossy().replace("/./", "/"),
        None => path,
    }
}

/// A URL, and the `user:password` that was in it.
fn without_login(text: &str) -> (String, Option<Vec<u8>>) {
    match url::Url::parse(text) {
        Ok(mut url) if (!url.username().is_empty() || url.password().is_some()) && !text.contains("${") => {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let _ = (url.set_username(""), url.set_password(None));
            (url.into(), Some(percent_encoding::percent_decode_str(&login).collect()))
        }
        _ => (text.to_owned(), None),
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

fn must_be(keys: &[&str], what: &str) -> String {
    format!("`{}` must be {what}", keys.join("` or `"))
}

fn advice(key: &str) -> &'static str {
    match key {
        "envFile" => "; name the file's variables under `env` or `inherit_env`",
        "oauth" | "auth" | "scopes" | "oauth_resource" | "authProviderType" => "; set up the server's `auth`",
        "headersHelper" | "http_headers_helper" => "; a header can come from `${file:PATH}`, which is reloaded",
        "sandbox" | "sandboxEnabled" => "; confine the server with `sandbox`",
        "trust" | "autoApprove" | "alwaysAllow" | "default_tools_approval_mode" => "; approvals stay with the host",
        _ => "",
    }
}
