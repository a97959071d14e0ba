//! The parameters of a server's URL. The client libraries pass over one that they do not know, and
//! that may be the one that asks for TLS.

/// Each parameter's name, and its value as it is written.
pub fn url_parameters(url: &str) -> impl Iterator<Item = (&str, &str)> {
    let query = url.split_once('?').unwrap_or_default().1;
    let parameters = query.split('&').filter(|parameter| !parameter.is_empty());
    parameters.map(|parameter| parameter.split_once('=').unwrap_or((parameter, "")))
}

/// Why a URL with the parameter `name` is refused. It shows no value, nor a name that may be the rest
/// of a password.
pub fn unknown_parameter(name: &str, advice: &str) -> String {
    let is_word =
        name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
    let which = if is_word { format!("the parameter {name}") } else { "a parameter".into() };
    format!("{which} is not supported, so remove it; {advice}")
}

/// Fails unless each parameter is among `known`.
#[cfg(feature = "amqp")]
pub(crate) fn check_parameters(url: &str, known: &[&str], for_tls: &str) -> Result<(), String> {
    let Some((name, _)) = url_parameters(url).find(|(name, _)| !known.contains(name)) else {
        return Ok(());
    };
    let advice = format!("for TLS, write {for_tls}; the parameters are {}", known.join(", "));
    Err(unknown_parameter(name, &advice))
}
