//! A Redis in memory, with the commands that surehop uses. It runs surehop's own Lua scripts.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use mlua::{BString, Lua, Variadic};
use redis::{Script, Value};
use surehop_consumer::Redis;

use crate::clock::Clock;
use crate::lock;

type Bytes = Vec<u8>;

pub(crate) fn in_memory(clock: Arc<Clock>) -> Redis {
    let keys = Keys { clock, entries: HashMap::new() };
    let server = Mutex::new(Server { lua: Lua::new(), scripts: HashMap::new(), keys });
    Redis::answered_by(Arc::new(move |words| lock(&server).answer(words)))
}

struct Server {
    lua: Lua,
    /// By their SHA-1.
    scripts: HashMap<Bytes, String>,
    keys: Keys,
}

struct Keys {
    clock: Arc<Clock>,
    entries: HashMap<Bytes, Entry>,
}

/// A string is kept as a list of one.
#[derive(Default)]
struct Entry {
    items: VecDeque<Bytes>,
    /// In milliseconds since the Unix epoch.
    expires_at: Option<i64>,
}

impl Server {
    fn answer(&mut self, words: &[&[u8]]) -> Value {
        match words {
            [b"SCRIPT", b"LOAD", source] => {
                let source = String::from_utf8_lossy(source).into_owned();
                let hash = Bytes::from(Script::new(&source).get_hash());
                self.scripts.insert(hash.clone(), source);
                Value::BulkString(hash)
            }
            [b"EVALSHA", hash, b"1", key, arguments @ ..] => match self.scripts.get(*hash).cloned()
            {
                Some(source) => self
                    .run(&source, key, arguments)
                    .unwrap_or_else(|failure| error("ERR", &failure.to_string())),
                None => error("NOSCRIPT", "no such script"),
            },
            _ => self.keys.answer(words).unwrap_or_else(|| error("ERR", &not_modelled(words))),
        }
    }

    fn run(&mut self, source: &str, key: &[u8], arguments: &[&[u8]]) -> mlua::Result<Value> {
        let Self { lua, keys, .. } = self;
        lua.globals().set("KEYS", [BString::from(key)])?;
        lua.globals()
            .set("ARGV", Vec::from_iter(arguments.iter().map(|&one| BString::from(one))))?;
        lua.scope(|scope| {
            let call = scope.create_function_mut(|lua, words: Variadic<BString>| {
                let words: Vec<&[u8]> = words.iter().map(|word| &word[..]).collect();
                let reply = keys.answer(&words);
                into_lua(lua, reply.ok_or_else(|| mlua::Error::runtime(not_modelled(&words)))?)
            })?;
            lua.globals().set("redis", lua.create_table_from([("call", call)])?)?;
            from_lua(lua.load(source).eval()?)
        })
    }
}

impl Keys {
    /// `None` for a command that is not modelled.
    fn answer(&mut self, words: &[&[u8]]) -> Option<Value> {
        let now = self.clock.now();
        let in_millis = |span: &[u8]| now.timestamp_millis().checked_add(number(span)?);
        let has_expired = |entry: &Entry| entry.expires_at <= Some(now.timestamp_millis());
        if let Some(&key) = words.get(1)
            && self.entries.get(key).is_some_and(|one| one.expires_at.is_some() && has_expired(one))
        {
            self.entries.remove(key);
        }
        Some(match *words {
            [b"TIME"] => {
                let parts = [now.timestamp(), now.timestamp_subsec_micros().into()];
                Value::Array(parts.map(|part| Value::BulkString(part.to_string().into())).into())
            }
            [b"SET", key, _, b"NX", ..] if self.entries.contains_key(key) => Value::Nil,
            [b"SET", key, value, b"NX", b"PX", span] | [b"SET", key, value, b"PX", span] => {
                let entry =
                    Entry { items: [value.into()].into(), expires_at: Some(in_millis(span)?) };
                self.entries.insert(key.into(), entry);
                Value::Okay
            }
            [b"GET", key] => self.item(key, 0),
            [b"LINDEX", key, index] => self.item(key, number(index)?),
            [b"PEXPIRE", key, span] => match self.entries.get_mut(key) {
                Some(entry) => {
                    entry.expires_at = Some(in_millis(span)?);
                    Value::Int(1)
                }
                None => Value::Int(0),
            },
            [b"RPUSH", key, item] => {
                let items = &mut self.entries.entry(key.into()).or_default().items;
                items.push_back(item.into());
                Value::Int(items.len() as i64)
            }
            [b"LPOP", key] => {
                let first = self.entries.get_mut(key).and_then(|entry| entry.items.pop_front());
                first.map_or(Value::Nil, Value::BulkString)
            }
            _ => return None,
        })
    }

    /// A negative index counts from the end.
    fn item(&self, key: &[u8], index: i64) -> Value {
        let item = self.entries.get(key).and_then(|Entry { items, .. }| {
            let index = if index < 0 { index + items.len() as i64 } else { index };
            items.get(usize::try_from(index).ok()?).cloned()
        });
        item.map_or(Value::Nil, Value::BulkString)
    }
}

fn number(word: &[u8]) -> Option<i64> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn not_modelled(words: &[&[u8]]) -> String {
    let command = words.first().copied().unwrap_or_default().escape_ascii();
    format!("the Redis in memory does not model this use of {command}")
}

fn error(code: &str, text: &str) -> Value {
    let line = format!("-{code} {}\r\n", text.replace(['\r', '\n'], " "));
    redis::parse_redis_value(line.as_bytes()).expect("one line is a whole reply")
}

/// As Redis converts a reply for a script.
fn into_lua(lua: &Lua, reply: Value) -> mlua::Result<mlua::Value> {
    Ok(match reply {
        Value::Nil => mlua::Value::Boolean(false),
        Value::Int(number) => mlua::Value::Number(number as f64),
        Value::BulkString(bytes) => mlua::Value::String(lua.create_string(bytes)?),
        Value::Array(items) => {
            let items = items.into_iter().map(|item| into_lua(lua, item));
            mlua::Value::Table(lua.create_sequence_from(items.collect::<mlua::Result<Vec<_>>>()?)?)
        }
        _ => mlua::Value::Boolean(true),
    })
}

/// surehop's scripts give numbers, and lists of them.
fn from_lua(result: mlua::Value) -> mlua::Result<Value> {
    match result {
        mlua::Value::Integer(number) => Ok(Value::Int(number)),
        mlua::Value::Number(number) => Ok(Value::Int(number as i64)),
        mlua::Value::Table(items) => {
            let items = items.sequence_values().map(|item| from_lua(item?));
            items.collect::<mlua::Result<_>>().map(Value::Array)
        }
        other => Err(mlua::Error::runtime(format!("a script gave a {}", other.type_name()))),
    }
}
