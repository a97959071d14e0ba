use surehop_consumer::{HeaderValue, Headers};

/// For a command or a worker, to which a number is a number. Clients pick the narrowest AMQP type,
/// so JSON that kept the types would give the same header another shape for a larger value.
pub fn with_plain_numbers(headers: &Headers) -> Headers {
    let mut plain = Headers::default();
    for (name, value) in headers.iter() {
        plain.insert(name, plain_value(value));
    }
    plain
}

fn plain_value(value: &HeaderValue) -> HeaderValue {
    match value {
        HeaderValue::F32(number) => HeaderValue::F64((*number).into()),
        HeaderValue::Array(items) => HeaderValue::Array(items.iter().map(plain_value).collect()),
        HeaderValue::Table(table) => HeaderValue::Table(with_plain_numbers(table)),
        other => other.as_i64().map_or_else(|| other.clone(), HeaderValue::I64),
    }
}
