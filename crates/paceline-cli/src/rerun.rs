//! This command line again, to be printed. It never holds a secret.

use paceline::Secrets;

/// The arguments of this run, quoted for a shell, without `dropped` flags and their values.
/// A secret header becomes a shell variable, and the command fails unless that is set.
pub(crate) fn command(dropped: &[&str]) -> Vec<String> {
    let mut args =
        crate::ARGS.get().into_iter().flatten().map(|arg| arg.to_string_lossy().into_owned());
    let mut words = Vec::new();
    while let Some(arg) = args.next() {
        let short = ["-H", "-o"].into_iter().find_map(|flag| Some((flag, arg.strip_prefix(flag)?)));
        let (flag, joined) = match (short, arg.split_once('=')) {
            (Some((flag, rest)), _) if !rest.is_empty() => {
                (flag, Some(rest.trim_start_matches('=')))
            }
            (_, Some((flag, value))) => (flag, Some(value)),
            _ => (arg.as_str(), None),
        };
        let mut value = || joined.map(str::to_owned).or_else(|| args.next()).unwrap_or_default();
        match flag {
            "-H" | "--header" => words.extend(["-H".into(), header(&value())]),
            "--store" => words.extend(["--store".into(), store(&value())]),
            _ if dropped.contains(&flag) => drop(value()),
            _ => words.push(masked(&arg)),
        }
    }
    words
}

fn header(text: &str) -> String {
    match text
        .split_once(':')
        .filter(|(name, value)| Secrets::is_secret_header(name, value.trim().as_bytes()))
    {
        Some((name, _)) => {
            let variable =
                name.trim().to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            format!(
                "{}\"${{{variable}:?set it to the value of this header}}\"",
                quote(&format!("{name}: "))
            )
        }
        None => quote(text),
    }
}

fn store(url: &str) -> String {
    match url.contains('@') || url.contains("password=") {
        true => "\"${PACELINE_STORE:?set it to the URL of the store}\"".into(),
        false => quote(url),
    }
}

/// For a URL that holds a secret, and for a header within a cluster of short flags.
fn masked(arg: &str) -> String {
    let mut secrets = Secrets::default();
    secrets.add_url(arg);
    if let Some((_, value)) =
        arg.split_once(':').filter(|(name, _)| Secrets::is_secret_name(name) && !name.contains('/'))
    {
        secrets.add(value);
    }
    quote(&secrets.mask(arg))
}

pub(crate) fn quote(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), Into::into)
}

/// Says to run the job again, without any flag that would keep it from carrying on.
pub(crate) fn advice_to_carry_on() -> String {
    let is_given =
        |flag: &&str| command(&[]).iter().any(|word| word.split('=').next() == Some(flag));
    let given: Vec<_> = ["--restart", "--first"].into_iter().filter(is_given).collect();
    match given.is_empty() {
        true => "To carry on, run the same command again.".into(),
        false => format!("To carry on, run the same command again without {}.", given.join(" or ")),
    }
}
