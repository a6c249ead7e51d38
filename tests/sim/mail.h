/* How simulators in several processes reach each other: by files, which their readers remove. They
 * cross network namespaces, and need no thread. */
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace sim {

/* The start of the names of one communicator's mail. No two calls, in any process, give the same.
 */
std::string new_mail_prefix();
bool is_mail_prefix(const std::string &text);

/* It appears whole. */
void post_mail(const std::string &name, const std::vector<char> &bytes);
std::optional<std::vector<char>> take_mail(const std::string &name);
bool mail_is_unread(const std::string &name);

} // namespace sim
