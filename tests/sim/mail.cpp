#include "mail.h"

#include "stream.h"

#include <filesystem>
#include <fstream>
#include <random>
#include <unistd.h>

namespace sim {
namespace {

const char START[] = P_tmpdir "/infer-sim-";

} // namespace

std::string new_mail_prefix() {
    std::random_device random;
    return format("%s%d-%08x%08x", START, getpid(), random(), random()).c_str();
}

bool is_mail_prefix(const std::string &text) {
    return text.rfind(START, 0) == 0;
}

void post_mail(const std::string &name, const std::vector<char> &bytes) {
    std::string draft = name + ".draft";
    std::ofstream file(draft, std::ios::binary);
    file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    file.close();
    if (!file || rename(draft.c_str(), name.c_str()) != 0)
        die("cannot write %s", name.c_str());
}

std::optional<std::vector<char>> take_mail(const std::string &name) {
    std::ifstream file(name, std::ios::binary);
    if (!file)
        return std::nullopt;
    std::vector<char> bytes(std::filesystem::file_size(name));
    file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    unlink(name.c_str());
    note_movement();
    return bytes;
}

bool mail_is_unread(const std::string &name) {
    return access(name.c_str(), F_OK) == 0;
}

} // namespace sim
