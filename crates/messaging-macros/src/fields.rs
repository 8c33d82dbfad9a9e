//! Finds the fields marked as key or subject.

use proc_macro2::TokenStream;
use quote::quote;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, Ident, Result, Type};

use crate::attributes::{name, ours};

/// The marked fields of one role: one at most in a struct, or in each variant of an enum.
pub(crate) struct Marked<'a> {
    arms: Vec<TokenStream>,
    /// The types that have to implement `Display`.
    pub displayed: Vec<&'a Type>,
}

impl<'a> Marked<'a> {
    pub(crate) fn find(input: &'a DeriveInput, role: &str) -> Result<Self> {
        let mut marked = Self { arms: Vec::new(), displayed: Vec::new() };
        match &input.data {
            Data::Struct(data) => marked.add(&quote!(Self), &data.fields, role)?,
            Data::Enum(data) => {
                for variant in &data.variants {
                    if let Some(attribute) = ours(&variant.attrs).next() {
                        return Err(Error::new_spanned(attribute, "`#[message]` goes on the enum or on a field"));
                    }
                    let name = &variant.ident;
                    marked.add(&quote!(Self::#name), &variant.fields, role)?;
                }
            }
            Data::Union(data) => return Err(Error::new(data.union_token.span, "a message is a struct or an enum")),
        }
        Ok(marked)
    }

    /// A closure from the message to its marked field, if any field is marked.
    pub(crate) fn accessor(&self) -> Option<TokenStream> {
        let arms = &self.arms;
        (!arms.is_empty()).then(|| {
            quote!(|message| match message {
                #(#arms,)*
                #[allow(unreachable_patterns)]
                _ => ::core::option::Option::None,
            })
        })
    }

    fn add(&mut self, path: &TokenStream, fields: &'a Fields, role: &str) -> Result<()> {
        let mut found = false;
        for (field, member) in fields.iter().zip(fields.members()) {
            if !has_role(field, role)? {
                continue;
            }
            if std::mem::replace(&mut found, true) {
                return Err(Error::new_spanned(member, format!("only one field can be the {role}")));
            }
            // The field's span puts the error there if its type cannot be displayed.
            let value = Ident::new("field", field.ty.span());
            let (binding, displayed) = match option_content(&field.ty) {
                Some(content) => (quote!(::core::option::Option::Some(#value)), content),
                None => (quote!(#value), &field.ty),
            };
            self.arms.push(quote!(#path { #member: #binding, .. } => ::core::option::Option::Some(#value)));
            self.displayed.push(displayed);
        }
        Ok(())
    }
}

fn has_role(field: &Field, role: &str) -> Result<bool> {
    let mut found = false;
    for attribute in ours(&field.attrs) {
        attribute.parse_nested_meta(|meta| match name(&meta).as_str() {
            name @ ("key" | "subject") => {
                found |= name == role;
                Ok(())
            }
            _ => Err(meta.error("a field takes `key` or `subject`")),
        })?;
    }
    Ok(found)
}

/// `T`, if `ty` is written as `Option<T>`.
fn option_content(ty: &Type) -> Option<&Type> {
    let path = match ty {
        Type::Path(path) => path,
        Type::Group(group) => return option_content(&group.elem),
        _ => return None,
    };
    let last = path.path.segments.last().filter(|segment| segment.ident == "Option")?;
    let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    match arguments.args.first()? {
        syn::GenericArgument::Type(content) => Some(content),
        _ => None,
    }
}
