//! Reads `#[message(..)]` on the type.

use syn::meta::ParseNestedMeta;
use syn::parse::Parse;
use syn::{Attribute, Error, LitStr, Path, Result, Type, token};

#[derive(Default)]
pub(crate) struct Options {
    pub identity: Option<LitStr>,
    /// Each with its topic, if it names one.
    pub aliases: Vec<(LitStr, Option<LitStr>)>,
    pub topic: Option<LitStr>,
    pub content_type: Option<LitStr>,
    pub reply: Option<Type>,
    pub core: Option<Path>,
}

impl Options {
    pub(crate) fn parse(attributes: &[Attribute]) -> Result<Self> {
        let mut options = Self::default();
        for attribute in ours(attributes) {
            attribute.parse_nested_meta(|meta| options.read(&meta))?;
        }
        for identity in options.identity.iter().chain(options.aliases.iter().map(|(alias, _)| alias)) {
            if identity.value().is_empty() {
                return Err(Error::new(identity.span(), "an identity cannot be empty"));
            }
        }
        if let Some(content_type) = options.content_type.as_ref().filter(|text| !text.value().contains('/')) {
            return Err(Error::new(content_type.span(), "expected a media type, such as \"application/xml\""));
        }
        Ok(options)
    }

    pub(crate) fn is_protobuf(&self) -> bool {
        self.content_type.as_ref().is_some_and(|content_type| {
            let content_type = content_type.value().to_ascii_lowercase();
            content_type.split(';').next().is_some_and(|essence| essence.trim().ends_with("protobuf"))
        })
    }

    fn read(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        match name(meta).as_str() {
            "identity" => read_once(meta, &mut self.identity),
            "topic" => read_once(meta, &mut self.topic),
            "content_type" => read_once(meta, &mut self.content_type),
            "reply" if meta.input.peek2(LitStr) => Err(meta.error("write the reply's type without quotes")),
            "reply" => read_once(meta, &mut self.reply),
            "crate" => read_once(meta, &mut self.core),
            "alias" => read_alias(meta).map(|alias| self.aliases.push(alias)),
            name @ ("key" | "subject") => Err(meta.error(format!("put `#[message({name})]` on a field"))),
            _ => Err(meta.error("expected `identity`, `alias`, `topic`, `content_type`, `reply` or `crate`")),
        }
    }
}

pub(crate) fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("message"))
}

pub(crate) fn name(meta: &ParseNestedMeta<'_>) -> String {
    meta.path.get_ident().map(ToString::to_string).unwrap_or_default()
}

fn read_once<T: Parse>(meta: &ParseNestedMeta<'_>, option: &mut Option<T>) -> Result<()> {
    if option.is_some() {
        return Err(meta.error(format!("`{}` is given twice", name(meta))));
    }
    *option = Some(meta.value()?.parse()?);
    Ok(())
}

fn read_alias(meta: &ParseNestedMeta<'_>) -> Result<(LitStr, Option<LitStr>)> {
    if !meta.input.peek(token::Paren) {
        return Ok((meta.value()?.parse()?, None));
    }
    let (mut identity, mut topic) = (None, None);
    meta.parse_nested_meta(|inner| match name(&inner).as_str() {
        "identity" => read_once(&inner, &mut identity),
        "topic" => read_once(&inner, &mut topic),
        _ => Err(inner.error("expected `identity` or `topic`")),
    })?;
    Ok((identity.ok_or_else(|| meta.error("an alias needs `identity = \"..\"`"))?, topic))
}
