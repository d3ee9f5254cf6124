"""Train the built-in policy `learned` again, and replace its two files in the package.

Run `python scripts/make_learned_policy.py`. It needs the `learn` extra.
"""

from wayside.learning.imitation.training import Course, imitate, save
from wayside.policies.learned.policy import SHIPPED

if __name__ == "__main__":
    course = Course()
    save(SHIPPED, imitate(course), course)
