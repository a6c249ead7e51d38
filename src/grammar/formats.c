/* JSON Schema's string formats. Some patterns leave out rare forms, such as a leap second or a
 * quoted address; none admits an invalid one. */
#include <string.h>

#include "base/numbers.h"
#include "grammar/regex.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"

#define COUNT "\\d{1,9}"
#define HOURS "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define YEARS "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"

#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,31}"
#define HOST "(?=.{1,253}$)" LABEL "(\\." LABEL ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL                                                                                      \
    "(?=[^@]{1,64}@)" ATOM "(\\." ATOM ")*@(" LABEL "\\.){1,2}(" LABEL "\\.)?[a-zA-Z]{2,24}"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define HEX "[0-9a-fA-F]"
#define PIECE HEX "{1,4}"
#define PIECES(most_more) "(" PIECE "(:" PIECE "){0," #most_more "})?"
#define AROUND_GAP(before, most_more) "|(" PIECE ":){" #before "}:" PIECES(most_more)
#define EARLY_GAP "|::" PIECES(6) AROUND_GAP(1, 5) AROUND_GAP(2, 4) AROUND_GAP(3, 3)
#define LATE_GAP AROUND_GAP(4, 2) AROUND_GAP(5, 1) AROUND_GAP(6, 0) "|(" PIECE ":){7}:"
#define IPV6 "((" PIECE ":){7}" PIECE EARLY_GAP LATE_GAP "|::(ffff:)?" IPV4 ")"
#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"

#define URI_TEXT(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define AUTHORITY "//(" URI_TEXT(":") "*@)?(" URI_TEXT("") "*|\\[" IPV6 "\\])(:\\d{1,5})?"
#define SEGMENTS "(/" URI_TEXT(":@/") "*)?"
#define QUERY "(\\?" URI_TEXT(":@/?") "*)?(#" URI_TEXT(":@/?") "*)?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]*:(" AUTHORITY SEGMENTS "|/?(" URI_TEXT(":@") "+" SEGMENTS ")?)"
#define RELATIVE                                                                                   \
    AUTHORITY SEGMENTS "|/(" URI_TEXT(":@") "+" SEGMENTS ")?|(" URI_TEXT("@") "+" SEGMENTS ")?"
#define POINTER "(/([^~]|~[01])*)?"

#define REGEX_ATOM                                                                                 \
    "([\\w ,:;/@=<>!#%&'\"~.-]|\\\\[dswDSW.\\\\/*+?()\\[\\]]|\\[\\^?(a-z|A-Z|0-9|\\w)+-?\\])"
#define REGEX_RUN "(" REGEX_ATOM "([*+?]|\\{\\d\\})?)*"

static const struct {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" YEARS "(" HOURS ")?|" HOURS "|" COUNT "W)"},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"hostname", HOST},
    {"host-name", HOST},
    {"idn-hostname", HOST},
    {"ipv4", IPV4},
    {"ip-address", IPV4},
    {"ipv6", IPV6},
    {"uuid", UUID(HEX, HEX)},
    {"uuid4", UUID("4", "[89abAB]")}, /* pydantic's */
    {"uri", URI QUERY},
    {"iri", URI QUERY},
    {"uri-reference", "(" URI "|" RELATIVE ")" QUERY},
    {"iri-reference", "(" URI "|" RELATIVE ")" QUERY},
    {"uri-template", "([\\w.~!$&()*+,;=:@/?#-]|%" HEX "{2}|\\{[+#./;?&]?\\w+\\*?(,\\w+\\*?)*\\})*"},
    {"json-pointer", POINTER},
    {"relative-json-pointer", "(0|[1-9]\\d{0,8})(#|" POINTER ")"},
    {"regex", "\\^?" REGEX_RUN "(\\(" REGEX_RUN "(\\|" REGEX_RUN ")*\\)[*+?]?" REGEX_RUN ")*\\$?"},
};

const char *format_pattern(const char *format) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcmp(format, FORMATS[i].name) == 0)
            return FORMATS[i].pattern;
    return NULL;
}
