//! The signs of failure and of success in a JSON answer.

use http::StatusCode;
use serde_json::value::RawValue;

use super::sent::Sent;
use crate::ApiError;
use crate::json::RawJson;
use crate::signal::names::{is_error_name, is_message_name, is_plain_error_name};
use crate::words::{Vocabulary, Words};

/// GraphQL puts a mutation's errors three objects deep, and SOAP four.
const MAX_DEPTH: usize = 5;
/// An envelope has a handful of members. An object with more than this is data.
const MAX_MEMBERS: usize = 200;
/// An object with an id and this many members of its own is a record, whatever else it says.
const RECORD_MEMBERS: usize = 3;

/// Words that may stand around "success" or "status" in a name without making it a record's own.
static GENERIC: Vocabulary = Vocabulary::new(
    "is was has all request response resp result ret return rtn operation op api http call job \
     task import batch bulk upload processing overall final code status state outcome stat ack \
     text string name attribute value ok success successful succeeded",
);
static SUCCESS_FLAGS: Vocabulary = Vocabulary::new("ok success successful succeeded");
static DONE_FLAGS: Vocabulary = Vocabulary::new(
    "accepted saved stored inserted imported processed written applied recorded added ingested",
);
static STATUSES: Vocabulary = Vocabulary::new("status state result outcome stat ack response");
static KINDS: Vocabulary = Vocabulary::new("type typename object kind event level severity");
static CODES: Vocabulary = Vocabulary::new("code ret status");

pub(super) static FAILING: Vocabulary = Vocabulary::new(
    "fail failed failure failures error errors err errored exception fault rejected invalid illegal denied \
     declined refused forbidden unauthorized unauthenticated unsuccessful nok ko not_ok not_found \
     not_saved not_stored not_created not_processed throttled rate_limited over_query_limit \
     too_many exceeded aborted skipped dropped discarded unprocessed timeout timed_out bad_request",
);
/// Words that mark a sentence, though not a status, as a complaint.
static COMPLAINING: Vocabulary = Vocabulary::new(
    "cannot could_not can_t couldn_t unable is_required are_required missing must not_allowed \
     not_permitted not_valid does_not_exist went_wrong try_again try_later expired unavailable \
     limit_reached slow_down",
);
static NEGATED: Vocabulary = Vocabulary::new(
    "no_error no_errors without_error without_errors 0_errors 0_failed 0_failures 0_rejected \
     0_skipped errors_0 failed_0 no_failures successfully",
);
pub(super) static SUCCEEDING: Vocabulary = Vocabulary::new(
    "ok okay success successful successfully succeeded succeed done complete completed finished \
     created updated inserted upserted saved stored added imported accepted received processed \
     deleted removed sent queued unchanged noop exists duplicate already recorded thanks thank \
     true no_error none",
);

/// Words in the names of members that describe the answer, as opposed to holding a record's data.
static ENVELOPE: Vocabulary = Vocabulary::new(
    "ok success successful is has status state result outcome stat code codes sub message messages \
     msg detail details description desc reason reasons text type typename kind object level title \
     info hint help more doc docs documentation url uri link request trace correlation log id uuid \
     timestamp time ts took elapsed duration ms version api jsonrpc meta metadata response \
     extensions warning warnings retry after retryable path method instance http ret field index \
     row line event severity diagnostics",
);
static OWN_IDS: Vocabulary = Vocabulary::new("id uuid guid pk sid gid uid");
/// Ids of the call itself, which a failure has as well.
static CALL_IDS: Vocabulary =
    Vocabulary::new("request req trace correlation error log span ray debug incident fbtrace");
static NATURAL_KEYS: Vocabulary = Vocabulary::new("name key slug");
pub(super) static RESULTS: Vocabulary = Vocabulary::new(
    "data result results items records responses entries operations messages created rows objects",
);
/// Objects that describe something other than how this request went.
static ASIDES: Vocabulary = Vocabulary::new(
    "warning warnings usage config configuration settings options schema headers params \
     parameters last previous history links metadata extensions debug shards",
);

/// How much the place of an object lets its own members say.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The answer to a read, which is usually a record.
    Read,
    /// A 201 for one record.
    Created,
    /// Any other answer to a write.
    Write,
    /// One row's result in the answer to a batch.
    RowResult,
}

/// A failure that an answer reports.
pub(super) struct Failure<'a> {
    /// The object that reports it.
    pub(super) detail: &'a RawValue,
    /// The HTTP status that it gives itself.
    pub(super) status: Option<StatusCode>,
}

pub(super) struct Member<'a> {
    pub(super) name: Words,
    pub(super) value: &'a RawValue,
}

#[derive(Clone, Copy, PartialEq)]
enum Strength {
    /// A false success flag or a plain error. A record hardly ever has one.
    Plain,
    /// A status word, a code or a qualified error, which may also be a record's own field.
    Weak,
}

pub(super) fn members_of(json: &RawValue) -> Vec<Member<'_>> {
    let members = json.members().into_iter().flatten().take(MAX_MEMBERS);
    members.map(|(name, value)| Member { name: Words::of(&name), value }).collect()
}

/// The failure that an answer reports, at its top or further in.
pub(super) fn failure_in<'a>(
    json: &'a RawValue,
    sent: &Sent,
    url_path: &str,
    role: Role,
) -> Option<Failure<'a>> {
    Search { sent, url_path, role, is_list: json.is_array() }.visit(json, 0)
}

/// A failure that the answer states for the request as a whole, leaving aside any lists and counts.
pub(super) fn envelope_failure<'a>(json: &'a RawValue, sent: &Sent) -> Option<Failure<'a>> {
    let mut members = members_of(json);
    members.retain(|member| !member.is_list_or_count());
    let search = Search { sent, url_path: "", role: Role::Write, is_list: false };
    let own = (!search.signs(&members).is_empty()).then(|| Failure::at(json, &members));
    let is_wrapper =
        |member: &&Member| member.name.are_all_in(&GENERIC) || member.name.as_str() == "meta";
    own.or_else(|| {
        let inner = members.iter().filter(is_wrapper).find(|it| it.value.is_object())?.value;
        let mut members = members_of(inner);
        members.retain(|member| !member.is_list_or_count());
        (!search.signs(&members).is_empty()).then(|| Failure::at(inner, &members))
    })
}

struct Search<'a> {
    sent: &'a Sent<'a>,
    url_path: &'a str,
    role: Role,
    /// The whole answer is a list.
    is_list: bool,
}

impl Search<'_> {
    fn visit<'j>(&self, json: &'j RawValue, depth: usize) -> Option<Failure<'j>> {
        if json.is_array() {
            return self.visit_list(json, depth);
        }
        if let Some(text) = json.text().filter(|_| self.role != Role::Read && depth == 0) {
            let has_failed = json.get() == "false" || is_error_text(&text, self.sent);
            return has_failed.then_some(Failure { detail: json, status: None });
        }
        let members = members_of(json);
        let signs = self.signs(&members);
        if !signs.is_empty() && self.is_failure(json, &members, &signs, depth) {
            return Some(Failure::at(json, &members));
        }
        if depth == MAX_DEPTH {
            return None;
        }
        let mut inner = members.iter().filter(|member| self.may_enter(member, &members));
        let found = inner.find_map(|member| {
            // In a list that is not called results, only an item's own members are read.
            let is_other_list = member.value.is_array() && !member.name.end_in(&RESULTS);
            self.visit(member.value, if is_other_list { MAX_DEPTH - 1 } else { depth + 1 })
        })?;
        // What lies inside a record is that record's data.
        (self.role == Role::RowResult || !self.is_record(json, &members, depth)).then_some(found)
    }

    /// A list of records is data. A list that holds nothing but errors or one result is not.
    fn visit_list<'j>(&self, list: &'j RawValue, depth: usize) -> Option<Failure<'j>> {
        if self.role == Role::Read || depth == MAX_DEPTH {
            return None;
        }
        let items = list.items().filter(|items| items.len() == 1 || depth == 0)?;
        let is_result = |item: &&&RawValue| {
            let is_bare = |it: &Member| {
                !it.is_content() || it.value.is_object() || self.sent.has(&it.name, it.value)
            };
            let is_flagged = |it: &Member| is_error_name(&it.name) && it.value.get() == "true";
            let members = members_of(item);
            item.is_object() && (members.iter().all(is_bare) || members.iter().any(is_flagged))
        };
        items.iter().filter(is_result).find_map(|item| self.visit(item, depth + 1))
    }

    fn may_enter(&self, member: &Member, siblings: &[Member]) -> bool {
        if !(member.value.is_object() || member.value.is_array()) || member.name.mention(&ASIDES) {
            return false;
        }
        let is_envelope = member.name.are_all_in(&GENERIC) || member.name.has("meta");
        let is_wrapper = siblings.len() == 1 && member.name.as_str() != "data";
        self.role != Role::Read || is_envelope || is_wrapper
    }

    /// The members that report a failure and do not merely repeat the request.
    fn signs(&self, members: &[Member]) -> Vec<Strength> {
        // Beside `errcode: 0`, an `errmsg` is a word for success in any language.
        let is_cleared = members
            .iter()
            .any(|it| is_error_name(&it.name) && it.is_code() && !holds_error(it.value));
        let is_cleared = |member: &Member| is_cleared && is_message_name(&member.name);
        let mut signs: Vec<Strength> = members
            .iter()
            .filter(|member| !is_cleared(member))
            .filter_map(|member| Some((member, member.sign(members, self.sent)?)))
            .filter(|(member, _)| !self.sent.has(&member.name, member.value))
            .map(|(_, strength)| strength)
            .collect();
        let is_bare =
            || !members.iter().any(|it| it.is_content() || it.is_id() || it.shows_success());
        let complains = |it: &Member| {
            it.message()
                .is_some_and(|text| is_complaint(&text) && !self.sent.has(&it.name, it.value))
        };
        if signs.is_empty() && members.iter().any(complains) && is_bare() {
            signs.push(Strength::Weak);
        }
        signs
    }

    fn is_failure(
        &self,
        json: &RawValue,
        members: &[Member],
        signs: &[Strength],
        depth: usize,
    ) -> bool {
        let is_plain = signs.contains(&Strength::Plain);
        match self.role {
            Role::RowResult if depth == 0 => true,
            Role::Write | Role::RowResult => is_plain || !self.is_record(json, members, depth),
            Role::Read | Role::Created if self.is_record(json, members, depth) => false,
            Role::Read | Role::Created => {
                let mut content = members.iter().filter(|member| member.is_content()).peekable();
                let is_bare = content.peek().is_none();
                let has_own_fields = content.any(|member| member.value.text().is_some());
                is_bare || (depth == 0 && (signs.len() > 1 || (is_plain && !has_own_fields)))
            }
        }
    }

    fn is_record(&self, json: &RawValue, members: &[Member], depth: usize) -> bool {
        let own_fields =
            members.iter().filter(|it| it.is_content() && it.value.text().is_some()).count();
        let id = members.iter().find(|member| member.is_id());
        if matches!(self.role, Role::Read | Role::Created) {
            let has_key =
                members.iter().any(|it| NATURAL_KEYS.contains(it.name.as_str()) && it.is_content());
            let is_call = members.iter().any(|it| it.name.as_str() == "jsonrpc");
            let has_false_ok =
                members.iter().any(|it| it.name.as_str() == "ok" && it.value.get() == "false");
            return !is_call
                && (id.is_some() || (!has_false_ok && (has_key || own_fields >= RECORD_MEMBERS)));
        }
        id.is_some_and(|id| {
            let is_addressed =
                id.value.text().is_some_and(|id| self.url_path.split('/').any(|part| part == id));
            // A nested object is some record, but the items of a list at the top are results.
            (depth > 0 && !self.is_list)
                || own_fields >= RECORD_MEMBERS
                || (is_addressed && own_fields > 0)
                || (own_fields > 0 && self.sent.is_echoed_by(json))
        })
    }
}

impl<'a> Failure<'a> {
    fn at(detail: &'a RawValue, members: &[Member]) -> Self {
        let own = members.iter().find_map(Member::failing_status);
        let in_error = || {
            let error = members.iter().find(|member| is_plain_error_name(&member.name))?.value;
            members_of(error.at("[0]").unwrap_or(error)).iter().find_map(Member::failing_status)
        };
        Self { detail, status: own.or_else(in_error) }
    }

    pub(super) fn of(detail: &'a RawValue) -> Self {
        Self::at(detail, &members_of(detail))
    }
}

impl Member<'_> {
    fn sign(&self, siblings: &[Member], sent: &Sent) -> Option<Strength> {
        let Self { name, value } = self;
        if is_error_name(name) {
            let strength = if is_plain_error_name(name) { Strength::Plain } else { Strength::Weak };
            return holds_error(value).then_some(strength);
        }
        if self.is_success_flag() {
            let is_false =
                matches!(&*value.text()?.to_lowercase(), "false" | "0" | "0.0" | "no" | "n");
            return is_false.then_some(Strength::Plain);
        }
        let is_false_flag =
            || value.boolean() == Some(false) && (self.is_status() || self.is_done_flag());
        let has_failed =
            is_false_flag() || self.has_failing_word() || self.has_failing_code(siblings, sent);
        has_failed.then_some(Strength::Weak)
    }

    fn has_failing_word(&self) -> bool {
        let is_kind = KINDS.contains(self.name.as_str());
        let words = (is_kind || self.is_status() || self.is_code()).then(|| self.status_word());
        words.flatten().is_some_and(|words| match is_kind {
            // `"type": "error"` and `"__typename": "ValidationError"`, but not `"error_report"`.
            true => matches!(words.last(), "error" | "exception" | "fatal"),
            false => words.mention(&FAILING) && !words.mention(&NEGATED),
        })
    }

    fn has_failing_code(&self, siblings: &[Member], sent: &Sent) -> bool {
        let Some(code) = self.is_code().then(|| self.value.text()?.parse::<i64>().ok()).flatten()
        else {
            return false;
        };
        let message = siblings.iter().find_map(Member::message);
        let is_own_data = |it: &Member| it.is_content() && !sent.has(&it.name, it.value);
        let has_data = siblings.iter().any(|it| is_own_data(it) || it.is_id());
        if self.failing_status().is_some() {
            // A bare `code` beside data may be a product's or a country's.
            return self.name.as_str() != "code" || message.is_some() || !has_data;
        }
        // 0, 1, 200, 1000 and 20000 all mean success somewhere.
        let is_round =
            code.to_string().trim_end_matches('0').parse().is_ok_and(|it: i64| matches!(it, 1 | 2));
        let is_usual = code == 0 || is_round || (200..400).contains(&code);
        message.is_some_and(|message| {
            let is_good_news =
                message.mention(&SUCCEEDING) && !message.has("already") && !message.has("exists");
            code != 0 && !has_data && (is_complaint(&message) || (!is_usual && !is_good_news))
        })
    }

    fn failing_status(&self) -> Option<StatusCode> {
        let code = self.is_code().then(|| self.value.whole_number())??;
        StatusCode::from_u16(code.try_into().ok()?)
            .ok()
            .filter(|it| (400..600).contains(&it.as_u16()))
    }

    fn is_code(&self) -> bool {
        let is_error_code = is_error_name(&self.name) && matches!(self.name.last(), "code" | "no");
        is_error_code || (self.name.end_in(&CODES) && self.name.are_all_in(&GENERIC))
    }

    fn is_success_flag(&self) -> bool {
        self.name.end_in(&SUCCESS_FLAGS) && self.name.are_all_in(&GENERIC)
    }

    fn is_done_flag(&self) -> bool {
        self.name.end_in(&DONE_FLAGS)
            && self.name.iter().rev().skip(1).all(|word| GENERIC.contains(word))
    }

    pub(super) fn is_status(&self) -> bool {
        self.name.mention(&STATUSES) && self.name.are_all_in(&GENERIC)
    }

    /// Its value, if that is a word or a short phrase rather than a sentence.
    pub(super) fn status_word(&self) -> Option<Words> {
        let text = self
            .value
            .text()
            .filter(|text| text.len() <= 48 && self.value.get().starts_with('"'))?;
        Some(Words::of(&text)).filter(|words| words.count() <= 5)
    }

    fn message(&self) -> Option<Words> {
        let is_message =
            is_message_name(&self.name) || matches!(self.name.as_str(), "detail" | "info" | "note");
        Some(Words::of(&self.value.text().filter(|text| is_message && !text.is_empty())?))
    }

    fn is_list_or_count(&self) -> bool {
        let is_count =
            self.value.whole_number().is_some() && !self.is_code() && self.name.as_str() != "ok";
        let is_tally =
            self.name.last() != "error" && is_error_name(&self.name) && self.value.text().is_none();
        // `errors: true` only says that some row's result holds one.
        let is_summary = self.name.last() == "errors" && self.value.boolean().is_some();
        self.value.is_array()
            || is_tally
            || is_summary
            || (is_count && self.name.as_str() != "error")
    }

    /// Whether it holds data, as opposed to describing the answer.
    pub(super) fn is_content(&self) -> bool {
        let is_about_answer = self.name.are_all_in(&ENVELOPE) || is_error_name(&self.name);
        let is_result = self.name.last() == "result" && self.value.text().is_none();
        !is_hollow(self.value) && (!is_about_answer || is_result) && !self.is_id()
    }

    pub(super) fn is_id(&self) -> bool {
        let has_value =
            self.value.text().is_some_and(|text| !matches!(&*text, "" | "0" | "false" | "true"));
        self.name.end_in(&OWN_IDS) && !self.name.mention(&CALL_IDS) && has_value
    }

    pub(super) fn shows_success(&self) -> bool {
        let is_flag = self.is_success_flag() || self.is_status() || self.name.mention(&SUCCEEDING);
        let is_true = self.value.boolean() == Some(true)
            || self.value.whole_number().is_some_and(|count| count > 0);
        let is_good_code = matches!(self.value.whole_number(), Some(0 | 200..300));
        let says_so = |words: Words| words.mention(&SUCCEEDING) && !is_complaint(&words);
        match self.is_code() && self.value.whole_number().is_some() {
            true => is_good_code,
            false => {
                (is_flag && is_true)
                    || (self.is_status() && self.status_word().is_some_and(says_so))
                    || self.message().is_some_and(says_so)
            }
        }
    }
}

/// Whether the value of an error-like member holds an error, rather than saying that there is none.
pub(super) fn holds_error(value: &RawValue) -> bool {
    holds_error_within(value, MAX_DEPTH)
}

fn holds_error_within(value: &RawValue, depth: usize) -> bool {
    if let Some(text) = value.text() {
        let words = Words::of(&text);
        let is_zero = words.iter().all(|word| word.bytes().all(|digit| digit == b'0'));
        let is_none = matches!(
            words.as_str(),
            "false" | "null" | "no" | "n" | "n_a" | "200" | "201" | "no_errors"
        );
        return !(is_zero
            || is_none
            || SUCCEEDING.contains(words.as_str())
                && !matches!(words.as_str(), "true" | "duplicate" | "exists"));
    }
    let Some(depth) = depth.checked_sub(1) else {
        return true;
    };
    let members = members_of(value);
    if members
        .iter()
        .any(|it| it.is_code() && !it.value.is_blank() && !holds_error_within(it.value, depth))
    {
        return false;
    }
    // In a list, 0 is the place of a row that failed.
    let is_error = |item: &RawValue| item.get() == "0" || holds_error_within(item, depth);
    members.iter().any(|member| holds_error_within(member.value, depth) && !member.name.has("url"))
        || value.items().is_some_and(|items| items.into_iter().any(is_error))
}

/// Whether it is blank, or an object of nothing but nulls, as GraphQL's `data` is after a failure.
fn is_hollow(value: &RawValue) -> bool {
    value.is_blank()
        || (value.get().len() < 512
            && value.members().is_some_and(|all| all.iter().all(|(_, it)| it.is_blank())))
}

fn is_complaint(message: &Words) -> bool {
    (message.mention(&FAILING) || message.mention(&COMPLAINING)) && !message.mention(&NEGATED)
}

/// Whether a short answer in plain text opens with a complaint, as "Error: no such list" does.
pub(super) fn is_error_text(text: &str, sent: &Sent) -> bool {
    let opening = || Words::of(&Words::of(text).iter().take(5).collect::<Vec<_>>().join(" "));
    text.len() <= 300
        && is_complaint(&opening())
        && !Words::of(text).mention(&NEGATED)
        && !sent.contains(text)
}

/// Whether an error's code says more than that it is an error.
pub(super) fn is_telling(error: &ApiError) -> bool {
    error.code.as_ref().is_some_and(|code| Words::of(code).count() > 1)
}

/// Whether the answer holds results beside its failure.
pub(super) fn has_results(json: &RawValue, failure: &Failure, sent: &Sent) -> bool {
    fn holds_result(value: &RawValue, failure: &Failure, sent: &Sent, depth: usize) -> bool {
        if depth == MAX_DEPTH || std::ptr::eq(value, failure.detail) {
            return false;
        }
        let is_result = |member: &Member| match member.is_id() {
            true => !sent.has(&member.name, member.value),
            false => {
                !is_error_name(&member.name) && holds_result(member.value, failure, sent, depth + 1)
            }
        };
        let is_other = |item: &&RawValue| item.is_object() && !std::ptr::eq(*item, failure.detail);
        members_of(value).iter().any(is_result)
            || value.items().is_some_and(|items| items.iter().any(is_other))
    }
    let members = members_of(json);
    let mut results =
        members.iter().filter(|it| it.name.end_in(&RESULTS) && !is_message_name(&it.name));
    results.any(|member| holds_result(member.value, failure, sent, 0))
        || (json.is_array() && holds_result(json, failure, sent, 0))
}

/// The member `id` of an answer that is a record, and not a remote call's reply.
pub(super) fn plain_id(json: &RawValue) -> Option<String> {
    let members = json.members().filter(|all| all.iter().all(|(name, _)| name != "jsonrpc"))?;
    let id = members.iter().find(|(name, _)| name == "id")?.1.text()?;
    (!matches!(&*id, "" | "0" | "false" | "true")).then(|| id.into())
}

/// The new record's id: at the top of the answer or one object in, and `id` before `order_id`.
pub(super) fn new_id(json: &RawValue) -> Option<String> {
    let plain = |members: &[Member]| {
        let id =
            members.iter().find(|member| member.name.count() == 1 && member.name.end_in(&OWN_IDS));
        Some(id?.value.text()?.into_owned())
    };
    let members = members_of(json);
    let inner = || members.iter().find_map(|member| plain(&members_of(member.value)));
    let qualified = || match members.iter().filter(|member| member.is_id()).collect::<Vec<_>>()[..]
    {
        [only] => Some(only.value.text()?.into_owned()),
        _ => None,
    };
    plain(&members).or_else(inner).or_else(qualified)
}
