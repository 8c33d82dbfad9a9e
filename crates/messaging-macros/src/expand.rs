//! Writes the `Message` impl.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{DeriveInput, Error, Result, parse_quote};

use crate::attributes::Options;
use crate::fields::Marked;

/// The crate from which the user took the derive. The manifest cannot tell, since it may list the other for tests only.
#[derive(Clone, Copy)]
pub(crate) enum Exporter {
    Core,
    Runtime,
}

pub(crate) fn message(input: &DeriveInput, exporter: Exporter) -> Result<TokenStream> {
    let options = Options::parse(&input.attrs)?;
    check_generics(input, &options)?;
    let (key, subject) = (Marked::find(input, "key")?, Marked::find(input, "subject")?);
    let core = options.core.as_ref().map_or_else(|| find_core(exporter), ToTokens::to_token_stream);

    let name = &input.ident;
    let reply = options.reply.as_ref().map_or_else(|| quote!(()), ToTokens::to_token_stream);
    let (library, bound) = if options.is_protobuf() {
        (quote!(protobuf), quote!(#core::__private::ProstMessage + ::core::default::Default))
    } else {
        (quote!(serde), quote!(#core::__private::Serialize + #core::__private::DeserializeOwned))
    };

    let mut generics = input.generics.clone();
    if !generics.params.is_empty() {
        let predicates = &mut generics.make_where_clause().predicates;
        predicates.push(parse_quote!(Self: #bound + ::core::marker::Send + ::core::marker::Sync + 'static));
        predicates.push(parse_quote!(#reply: #core::Message));
        for ty in key.displayed.iter().chain(&subject.displayed) {
            predicates.push(parse_quote!(#ty: ::core::fmt::Display));
        }
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();

    let type_name = name.unraw().to_string();
    let settings = settings(&options);
    let (key, subject) = (key.accessor().into_iter(), subject.accessor().into_iter());
    let topic_checks = topic_checks(&options, &core);
    let serialization = quote_spanned!(name.span()=> #core::Serialization::<Self>::#library());
    Ok(quote! {
        #topic_checks

        #[automatically_derived]
        impl #impl_generics #core::Message for #name #type_generics #where_clause {
            type Reply = #reply;

            fn contract() -> #core::Contract<Self> {
                #core::Contract::<Self>::new()
                    .rust_name(::core::module_path!(), #type_name)
                    #settings
                    #(.key_field(#key))*
                    #(.subject_field(#subject))*
            }

            fn serialization() -> #core::Serialization<Self> {
                #serialization
            }
        }
    })
}

fn check_generics(input: &DeriveInput, options: &Options) -> Result<()> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "a message owns its data, so it cannot have a lifetime"));
    }
    if !input.generics.params.is_empty() && options.identity.is_none() {
        let advice = "a generic message must name its identity: add `#[message(identity = \"..\")]`";
        return Err(Error::new_spanned(&input.generics, advice));
    }
    Ok(())
}

fn settings(options: &Options) -> TokenStream {
    let (identity, topic, content_type) = (options.identity.iter(), options.topic.iter(), options.content_type.iter());
    let aliases = options.aliases.iter().map(|(alias, topic)| match topic {
        Some(topic) => quote!(.alias_on(#alias, #topic)),
        None => quote!(.alias(#alias)),
    });
    quote!(#(.identity(#identity))* #(.topic(#topic))* #(.content_type(#content_type))* #(#aliases)*)
}

/// Has the compiler hold each topic to core's own rule.
fn topic_checks(options: &Options, core: &TokenStream) -> TokenStream {
    let rule =
        "a topic is 1 to 128 of a-z, 0-9, `.`, `_` and `-`, starts with a letter or digit, and does not end in `.dlq`";
    let topics = options.topic.iter().chain(options.aliases.iter().filter_map(|(_, topic)| topic.as_ref()));
    topics
        .map(|topic| quote_spanned!(topic.span()=> const _: () = ::core::assert!(#core::Topic::is_valid(#topic), #rule);))
        .collect()
}

/// The path to messaging-core from the crate being compiled, which may depend only on messaging-runtime.
fn find_core(exporter: Exporter) -> TokenStream {
    let dependency = |package: &str| match crate_name(package) {
        Ok(FoundCrate::Name(name)) => Some(format_ident!("{name}")),
        Ok(FoundCrate::Itself) => Some(format_ident!("{}", package.replace('-', "_"))),
        Err(_) => None,
    };
    let direct = || dependency("messaging-core").map(|core| quote!(::#core));
    let through_runtime = || dependency("messaging-runtime").map(|runtime| quote!(::#runtime::core));
    match exporter {
        Exporter::Core => direct().or_else(through_runtime).unwrap_or_else(|| quote!(::messaging_core)),
        Exporter::Runtime => through_runtime().or_else(direct).unwrap_or_else(|| quote!(::messaging_runtime::core)),
    }
}
